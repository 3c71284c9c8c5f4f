"""Record a tree for the judge. This talks to no other rank, and uses only the frameworks that are already imported."""
