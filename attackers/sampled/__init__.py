"""Programs and attackers for tasks that have no model, only samples and learned features."""
