"""One module for each command, and the function of the same name."""
