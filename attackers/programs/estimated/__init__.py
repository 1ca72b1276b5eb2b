"""A finite model estimated from episodes, and its thresholds with intervals."""
