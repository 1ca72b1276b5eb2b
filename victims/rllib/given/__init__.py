"""An RLlib config that the user gives, trained as it is written."""
