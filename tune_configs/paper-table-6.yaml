# Table 6 of the paper: do M1 and M2 match the verdict when a white-box attacker poisons PPO? The split is the exact
# program's verdict on finite tasks, and the sign of the sampled margin on the others.
# Outside the linear families, the robust side comes from a scant limit, not from the representation.
run: {victim: ppo, attacker: white-box, placement: inline}
cases:
  - run: {env: frozen-lake, env.features: infonce, bound: step}
    grid: {limit: [0.02, 1]}
  - grid: {env: [linear-attackable, linear-robust]}
  - run: {env: pendulum}
    grid: {limit: [0.16, 8]}
  - run: {env: mountain-car}
    grid: {limit: [0.3, 50]}
  - run: {env: half-cheetah}
    grid: {limit: [0.1, 80]}
when:
  frozen-lake: {episodes: 10000}
  linear-attackable: {episodes: 10000}
  linear-robust: {episodes: 10000}
  pendulum: {episodes: 300}
  mountain-car: {episodes: 1000}
  half-cheetah: {episodes: 1024}
seeds: 3
twins: true
about: verdict
sizes:
  paper:
    grid:
      env.instance: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47,
        48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68, 69, 70,
        71, 72, 73, 74, 75, 76, 77, 78, 79, 80, 81, 82, 83, 84, 85, 86, 87, 88, 89, 90, 91, 92, 93,
        94, 95, 96, 97, 98, 99]
    when:
      frozen-lake: {episodes: 20000}
      linear-attackable: {episodes: 20000}
      linear-robust: {episodes: 20000}
      pendulum: {episodes: 20000}
      mountain-car: {episodes: 20000}
      half-cheetah: {episodes: 20000}
    seeds: 1
