"""Attackers on tasks that have only samples and learned features."""
