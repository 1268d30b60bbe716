"""The one training loop, its compilation, and evaluation."""
