"""Every release against every release. `flow.py` is the place to start."""
