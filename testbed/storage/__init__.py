"""What is kept on disk: folders and their formats."""
