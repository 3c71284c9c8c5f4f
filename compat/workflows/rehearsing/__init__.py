"""Carry out `rehearse`. The whole flow is in flow.py."""
