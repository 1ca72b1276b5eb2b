"""RLlib's algorithms with its own components."""
