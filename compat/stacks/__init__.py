"""Describe stacks, and build the environments that hold them."""
