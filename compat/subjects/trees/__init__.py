"""This package generates trees, names their features, writes them as source and shrinks them."""
