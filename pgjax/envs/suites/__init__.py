"""Suites written in JAX, each behind an extra."""
