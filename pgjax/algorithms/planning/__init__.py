"""Algorithms that look ahead with a model or a simulator."""
