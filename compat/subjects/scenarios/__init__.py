"""Scenarios: a Python file with a save and a load, ours or the user's."""
