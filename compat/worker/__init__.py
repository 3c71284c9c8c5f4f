"""Runs inside a stack, on the standard library, NumPy and that stack's framework only. It records and never judges."""
