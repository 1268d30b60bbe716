"""Statistics and plots of scores."""
