# How much dearer does robust-lsvi-ucb make each attack, and what does it give up in clean regret?
run: {env: linear-attackable, episodes: 20000}
grid:
  victim: [lsvi-ucb, robust-lsvi-ucb]
  attacker: [white-box, two-stage, online, adaptive-target]
  env.instance: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
twins: true
about: victim
names: {lsvi-ucb: LSVI-UCB, robust-lsvi-ucb: robust LSVI-UCB}
sizes:
  paper: {seeds: 20}
