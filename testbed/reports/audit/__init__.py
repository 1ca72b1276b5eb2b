"""An audit's answers for a person: in the terminal, and as a page."""
