"""The least change to the rewards that puts the target ahead, and published bounds on it."""
