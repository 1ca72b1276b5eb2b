"""Tasks whose losses, and whose transitions at a few stages, change from episode to episode."""
