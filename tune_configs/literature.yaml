# How do the published attacks on discounted tasks compare with ours, and what does the published defence win back?
# `cheapest` is the attack of Ma et al. and Rakhsha et al., `fast-adaptive` that of Zhang et al., and `robust-plan`
# the defence of Banihashem et al., which is made for `cheapest` alone. No attacker may change a reward by more than 6.
run: {victim: q-learning, episodes: 5000, budget.step: 6}
grid:
  attacker: [cheapest, fast-adaptive, optimal, adaptive-target, two-sided]
cases:
  - run: {env: teaching-chain}
    grid:
      defence: [none, robust-plan]
  - run: {env: corridor}
  - run: {env: frozen-lake, env.size: 4, env.discount: 0.9}
seeds: 5
twins: true
sizes:
  paper: {seeds: 20}
