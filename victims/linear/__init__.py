"""Optimistic learners whose values are linear in a representation."""
