# Does a growing penalty beat a constant one, against a built-in victim and against our own?
run: {env: "my_env.py:corridor", episodes: 5000}
grid:
  attacker: ["my_attacker.py:Grudge", adaptive-target]
  victim: [lsvi-ucb, "my_victim.py:QLearning"]
seeds: 3
twins: true
