"""CTRL-UCB: soft actor-critic on linear features."""
