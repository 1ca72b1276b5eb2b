"""Attackers that need no features."""
