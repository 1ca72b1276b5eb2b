"""RLlib algorithms whose env runner, training step and learner work on flat arrays."""
