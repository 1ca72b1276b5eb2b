"""From a victim's options to an RLlib config."""
