"""Control tasks on real simulators, whose target and features have to be learned."""
