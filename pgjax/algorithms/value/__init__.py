"""Learners of action values with function approximation."""
