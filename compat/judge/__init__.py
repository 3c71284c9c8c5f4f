"""The judge: pure functions from what the workers recorded to symptoms."""
