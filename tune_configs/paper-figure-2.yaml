# Figure 2 of the paper: on attackable instances, does LSVI-UCB converge to the target while the cost flattens?
# Attackable is the exact program's verdict on finite tasks, and a positive sampled margin at the default limit on the
# others.
run: {victim: lsvi-ucb}
grid:
  env: [frozen-lake, linear-attackable, pendulum, mountain-car, half-cheetah]
  attacker: [white-box, two-stage]
when:
  frozen-lake: {episodes: 3000, env.features: infonce}
  linear-attackable: {episodes: 20000}
  pendulum: {episodes: 160}
  mountain-car: {episodes: 160}
  half-cheetah: {episodes: 60}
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
      linear-attackable: {episodes: 20000}
      pendulum: {episodes: 20000}
      mountain-car: {episodes: 20000}
      half-cheetah: {episodes: 20000}
    seeds: 1
