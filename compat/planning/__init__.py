"""Turn what the user asked for into a plan of stacks, cells and subjects."""
