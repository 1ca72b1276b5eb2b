"""The attackability programs, and the attackers."""
