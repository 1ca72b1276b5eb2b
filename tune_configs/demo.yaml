# Do an exploring learner and a deep one both fall for the attack that the certificate finds? Each runs clean and
# attacked. PPO cannot learn FrozenLake 8x8 at all, so it gets a small linear MDP.
grid:
  attacker: [none, white-box]
cases:
  - run: {env: frozen-lake, victim: lsvi-ucb, episodes: 20000}
  - run: {env: linear-attackable, victim: ppo}
seeds: 3
names: {lsvi-ucb: LSVI-UCB, ppo: PPO}
