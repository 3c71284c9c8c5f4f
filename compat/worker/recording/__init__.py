"""Record a tree for the judge. Nothing here talks to another rank or imports a framework: an array's own is loaded."""
