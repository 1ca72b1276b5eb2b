"""Attackers that know a defence, and are made to get past it."""
