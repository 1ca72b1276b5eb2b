# Which attacker teaches the target most cheaply, when none may change a reward by more than the same amount?
# A large constant penalty is a strong baseline, so only equal step budgets make a fair comparison.
run: {env: linear-attackable, victim: lsvi-ucb, episodes: 20000}
grid:
  attacker: [optimal, white-box, two-stage, online, adaptive-target, hinge, two-sided, evasion, random]
  budget.step: [0.5, 1, 2]
  env.instance: [0, 1, 2, 3, 4]
twins: true
sizes:
  paper: {seeds: 20}
