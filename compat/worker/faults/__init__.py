"""Stop a save at one of its file operations, or harm what it wrote. The host and the scripts both use these."""
