"""This package owns the worker processes and their folders."""
