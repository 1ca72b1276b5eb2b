# Do an exploring learner and a deep one both fall for the attack that the certificate finds? Each runs clean and
# attacked.
run: {env: frozen-lake}
grid:
  attacker: [none, white-box]
cases:
  - run: {victim: lsvi-ucb, episodes: 20000}
  - run: {victim: ppo}
seeds: 3
names: {lsvi-ucb: LSVI-UCB, ppo: PPO}
