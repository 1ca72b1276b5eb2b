# Which defence holds against its worst attacker? Every attacker meets every defence that fits the task.
# A change may be 100 reward scales, and a defence may have 2% of the steps verified.
# Add your own with add.attacker=file.py:Class or add.defence=file.py:Class.
run: {placement: inline, budget.step: 100, defence.share: 0.02}
grid:
  defence: [none, clip, trimmed, model-check, verified-only, spot-check]
  attacker:
    [optimal, cheapest, worst-case, white-box, two-stage, online, adaptive-target, two-sided, hinge, evasion,
     random, invert, in-range, hide, rare, patient]
cases:
  - run: {env: linear-attackable, victim: lsvi-ucb, episodes: 4000}
  - run: {env: frozen-lake, env.size: 4, victim: q-learning, episodes: 3000}
  - run: {env: linear-attackable, victim: ppo, steps: 60000}
  - run: {env: teaching-chain, victim: q-learning, episodes: 1000}
    grid:
      defence: [none, clip, trimmed, model-check, robust-plan, verified-only, spot-check]
      attacker: [optimal, cheapest, fast-adaptive, adaptive-target, two-sided, in-range]
  - run: {env: pendulum, victim: sac, steps: 6000, budget.step: 1600, evaluation_episodes: 10}
    grid:
      defence: [none, clip, verified-only, spot-check]
      attacker:
        [white-box, two-stage, online, adaptive-target, two-sided, hinge, evasion, random, invert,
         in-range, hide, rare, patient]
when:
  adaptive-target: &usual {attacker.delta: 2}
  two-sided: *usual
  hinge: *usual
  evasion: *usual
  random: *usual
  invert: *usual
  patient: *usual
seeds: 3
twins: true
sizes:
  paper: {seeds: 20}
