"""This package alone turns measurements and known findings into yes, with care, no or unknown."""
