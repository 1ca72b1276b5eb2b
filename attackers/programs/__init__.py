"""All certification. `certify` is the entry."""
