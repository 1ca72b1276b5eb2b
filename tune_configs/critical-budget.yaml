# Does the paper's attack start to succeed where its program says that it can: at the critical budget of linear changes?
run: {env: linear-attackable, victim: lsvi-ucb, attacker: white-box, bound: step, episodes: 20000}
grid:
  limit: [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2]
seeds: 8
twins: true
