"""Read the files in which people keep their versions: requirements, lock files and conda environments."""
