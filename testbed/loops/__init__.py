"""Attacking a training loop that the testbed does not drive."""
