"""What is being optimised: rewards to stop, and control problems."""
