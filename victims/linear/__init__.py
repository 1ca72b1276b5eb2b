"""Learners that re-plan optimistically after every episode of a finite linear MDP, in compiled code."""

from victims.stale_kernels import forget_stale_kernels

forget_stale_kernels(__file__, "envs.finite.simulator")
