"""The judge turns what the workers recorded into symptoms. Its functions are pure, and it is the only comparer."""
