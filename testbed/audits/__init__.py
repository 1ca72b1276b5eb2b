"""How much tampering a victim can take: searches that choose a sweep's next runs from its results."""
