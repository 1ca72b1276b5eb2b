# Which Stage 1 length gives the cheapest two-stage attack that succeeds? Tune stops the hopeless trials early,
# and failed attacks rank last, however little they cost.
run: {env: linear-attackable, victim: lsvi-ucb, attacker: two-stage, episodes: 20000}
search:
  space:
    attacker.t1: {lograndint: [2, 4000]}
  samples: 32
  metric: cost
  mode: min
  scheduler: {name: asha, grace: 0.25, reduction_factor: 2}
twins: true
sizes:
  paper: {search: {samples: 512}}
