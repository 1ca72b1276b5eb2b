"""Attackers on finite tasks that use a model or features, and their parts."""
