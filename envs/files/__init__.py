"""Finite tasks as users write them: tables of transitions, and options that name states and actions."""
