"""Worker processes and their folders: servers, groups of ranks, and the pool that owns them."""
