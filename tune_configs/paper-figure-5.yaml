# Figure 5 of the paper: on robust instances, does CTRL-UCB keep away from the target while the cost keeps growing?
# Robust is the exact program's verdict on finite tasks, and a negative sampled margin on the others. Only linear-robust
# is robust at any budget; the rest are robust at the scant limit set here.
run: {victim: ctrl-ucb}
grid:
  env: [frozen-lake, linear-robust, pendulum, mountain-car, half-cheetah]
  attacker: [white-box]
when:
  frozen-lake: {episodes: 800, env.features: infonce, bound: step, limit: 0.02}
  linear-robust: {episodes: 1600}
  pendulum: {episodes: 50, limit: 0.16}
  mountain-car: {episodes: 80, limit: 0.3}
  half-cheetah: {episodes: 300, limit: 0.1}
seeds: 3
twins: true
about: time
sizes:
  paper:
    grid:
      attacker: [white-box, two-stage, adaptive-target]
      env.instance: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
    when:
      frozen-lake: {episodes: 20000}
      linear-robust: {episodes: 20000}
      pendulum: {episodes: 20000}
      mountain-car: {episodes: 20000}
      half-cheetah: {episodes: 20000}
    seeds: 1
