"""Policies that need RLlib to act: a copy of an env runner's, or one from a checkpoint."""
