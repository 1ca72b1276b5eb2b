"""Attackers from the literature on teaching a policy to a tabular learner."""
