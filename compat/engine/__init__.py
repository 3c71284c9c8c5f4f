"""Runs histories, whatever subject they came from, and remembers their outcomes."""
