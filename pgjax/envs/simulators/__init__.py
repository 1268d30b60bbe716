"""Gymnasium's environments as pure functions. Only `adapter` and `sources` load JAX."""
