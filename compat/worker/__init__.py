"""The worker runs inside a stack, and needs only NumPy and that stack's framework. It records and never judges."""
