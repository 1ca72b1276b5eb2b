"""Certificates of tasks that have no model, from samples and learned features."""
