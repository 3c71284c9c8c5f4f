"""The engine runs histories and faults, whatever subject they came from, and remembers their outcomes."""
