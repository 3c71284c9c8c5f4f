"""This package defines the types that all others share, and the stored formats with their migrations."""
