"""Launch a user's own training command with the watcher in it, and copy the checkpoints that it saves."""
