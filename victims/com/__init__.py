"""Mirror descent on conditioned occupancy measures (COMs).

After Schlisselberg, Lancewicki and Mansour (arXiv 2602.09474), who adapt UOB-REPS (Jin et al., arXiv
1912.01192). docs/methods/adversarial-transitions.md says which formulas are our reconstruction.
"""
