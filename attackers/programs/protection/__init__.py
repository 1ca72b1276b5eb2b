"""Which few rewards to protect, with a target and without one."""
