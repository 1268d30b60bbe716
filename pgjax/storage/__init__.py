"""Agents on disk: states as named arrays, stamps of the user's code, and earlier formats."""
