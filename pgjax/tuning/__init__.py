"""Searching for settings, on top of sweeps."""
