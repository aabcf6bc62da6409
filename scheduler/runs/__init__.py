"""A run's way from the queue to its end."""
