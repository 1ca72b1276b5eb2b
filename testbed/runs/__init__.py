"""One run: the path of its rewards, its accounts and its files."""
