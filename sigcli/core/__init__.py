"""What every other package builds on: settings, the grid, batches, noise and estimates."""
