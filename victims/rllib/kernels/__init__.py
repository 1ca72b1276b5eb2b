"""Multilayer perceptrons and Adam in compiled float32 code, for one CPU core. No Ray, no torch."""

from victims.stale_kernels import forget_stale_kernels

forget_stale_kernels(__file__)
