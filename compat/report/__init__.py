"""Show results in the terminal, on the page and in the files for CI."""
