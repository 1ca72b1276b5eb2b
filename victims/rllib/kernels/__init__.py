"""Multilayer perceptrons and Adam in compiled float32 code, for one CPU core. No Ray, no torch."""
