"""Flax torsos, and the heads that algorithms put on them."""
