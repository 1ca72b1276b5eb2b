# Does control begin at the forcing budget, and teaching at the critical budget? The strongest attack of any shape
# meets a tabular learner, on a task that no attack teaches to a linear one.
run: {env: linear-robust, victim: q-learning, attacker: optimal, bound: step}
grid:
  limit: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
seeds: 4
twins: true
