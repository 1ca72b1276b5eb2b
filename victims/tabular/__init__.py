"""Learners that keep a value for each stage, state and action."""
