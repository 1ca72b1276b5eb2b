"""What a study asks, and what its runs answer, in sentences."""
