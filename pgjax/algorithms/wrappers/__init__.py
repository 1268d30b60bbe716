"""Algorithms that hold another one."""
