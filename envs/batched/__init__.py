"""Many copies of an environment, stepped in one call."""
