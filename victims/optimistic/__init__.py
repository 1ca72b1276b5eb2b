"""Learners that re-plan optimistically after every episode of a finite linear MDP, in compiled code."""
