"""Stop a save at one of its file operations, or damage what it wrote. The host and the scripts both use this code."""
