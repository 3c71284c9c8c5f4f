"""Showing results: the terminal, the page, and the files for CI."""
