"""Load what every release saved with every release. Start reading at `flow.py`."""
