"""Which versions work, and which release changed something: `doctor`, `drift` and `bisect`."""
