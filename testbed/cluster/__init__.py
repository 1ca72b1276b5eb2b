"""Checking a running Ray cluster. `testbed.launcher` starts or joins one."""
