"""What maps features to a value. Stopping and control share these."""
