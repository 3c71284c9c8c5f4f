"""Questions about versions: whether a set works at all, and which release changed a verdict."""
