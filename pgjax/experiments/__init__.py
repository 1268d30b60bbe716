"""Sweeps, their results and presets."""
