"""Certificates of finite tasks, from their model."""
