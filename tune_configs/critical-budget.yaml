# Does the attack start to succeed where the certificate says that it can: at the critical step budget?
run: {env: linear-attackable, victim: lsvi-ucb, attacker: white-box, bound: step, episodes: 20000}
grid:
  limit: [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.2]
seeds: 8
twins: true
