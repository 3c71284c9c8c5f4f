"""What the commands and the Python API call."""
