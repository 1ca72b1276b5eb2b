# Does a guarantee against adversarial losses stop a targeted attack? The attacker pays 0 for every action
# that is off its target, which is the most that it can take from a reward in [0, 1]. Regret is on the clean
# losses, and every run has a no-attack twin.
run: {attacker: adaptive-target, episodes: 100000}
grid:
  victim: [uob-reps, com-omd, com-block, com-unknown]
cases:
  - run: {env: regime-switch}
    grid: {env.adversarial_steps: [1, 2]}
  - run: {env: adversarial-random}
    grid: {env.instance: [1, 2]}
seeds: 2
twins: true
names: {env.adversarial_steps: Λ}
sizes:
  paper:
    run: {episodes: 1000000}
    seeds: 10
