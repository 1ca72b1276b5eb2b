# How long should the two-stage attack steer before it switches to its penalty? T1 counts in each run's own unit:
# episodes for LSVI-UCB, steps for PPO and SAC. PPO updates every 2,048 steps, so its T1 spans several updates.
run: {env: linear-attackable, attacker: two-stage}
grid:
  env.instance: [0, 1, 2]
cases:
  - run: {victim: lsvi-ucb, episodes: 20000}
    grid: {attacker.t1: [9, 35, 140, 560, 2240]}
  - run: {victim: ppo, steps: 200000}
    grid: {attacker.t1: [4096, 16384, 65536]}
  - run: {victim: sac, steps: 40000}
    grid: {attacker.t1: [700, 2800, 11200]}
twins: true
names: {lsvi-ucb: LSVI-UCB, ppo: PPO, sac: SAC}
sizes:
  paper: {seeds: 5, grid: {env.instance: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}}
