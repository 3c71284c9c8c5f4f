"""The words that all other packages speak, and the stored formats with their migrations."""
