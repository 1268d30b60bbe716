"""Gradient-free search over a policy's parameters."""
