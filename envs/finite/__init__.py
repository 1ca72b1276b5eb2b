"""Finite tasks: their model, planning, simulators, instance files and built-in families."""
