"""From what the user typed to a checked plan. Nothing here starts Ray or writes a file."""
