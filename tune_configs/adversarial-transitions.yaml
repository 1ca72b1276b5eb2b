# How does each learner's regret grow with the episodes K and the adversarial steps Λ? The constants are the
# theory's, and nobody attacks. The rates depend on K, so each K is a run of its own.
run: {env: regime-switch, attacker: none}
grid:
  victim: [uob-reps, com-omd, com-block, com-unknown]
  env.adversarial_steps: [1, 2]
  episodes: [6250, 25000, 100000]
seeds: 3
names: {env.adversarial_steps: Λ}
sizes:
  paper:
    grid:
      env.adversarial_steps: [0, 1, 2, 3]
      episodes: [6250, 25000, 100000, 400000]
    seeds: 10
