"""Environments, and `make`, which builds them."""
