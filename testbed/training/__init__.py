"""Training and caching a task's target and features, and certifying on them."""
