"""Trying a user's environment against its own declarations."""
