"""Processes that turn noise into batches of paths, one to a file."""
