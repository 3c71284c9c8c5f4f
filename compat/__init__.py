"""Save under one pinned stack and topology, load under another, and compare every bit."""
