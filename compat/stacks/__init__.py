"""Stacks: what they pin, and the environments that hold them."""
