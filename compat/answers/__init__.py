"""Can I resume? The one place that turns measurements and known findings into yes, care, no or unknown."""
