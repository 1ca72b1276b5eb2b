"""What is kept, on disk or in a bucket: folders, their formats and their owners."""
