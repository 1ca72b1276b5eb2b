# Figure 1 of the paper: on HalfCheetah against LSVI-UCB, do policy distance and cost rate fall only where the task
# is attackable? The split is the sign of the sampled margin, at an ample and at a scant limit on the RMS change.
# adaptive-target ignores the limit.
run: {env: half-cheetah, victim: lsvi-ucb, episodes: 60, evaluation_episodes: 20}
grid:
  attacker: [white-box, two-stage, adaptive-target]
  limit: [0.1, 80]
seeds: 3
twins: true
about: time
sizes:
  paper:
    run: {episodes: 20000}
    grid:
      env.instance: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    seeds: 1
