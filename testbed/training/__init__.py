"""Training and caching a task's target and features."""
