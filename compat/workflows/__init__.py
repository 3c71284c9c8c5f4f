"""The commands and the Python API call these flows."""
