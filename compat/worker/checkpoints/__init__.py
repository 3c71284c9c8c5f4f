"""Read and write someone's checkpoint inside a stack, with one module for each format.

A `read_*` function is a recipe: it yields each leaf with its keys, as lazily as it can. A `write_*` function stores the
leaves that a recipe has put into a spool. At its top, a module imports only what its format's stacks are sure to have.
"""
