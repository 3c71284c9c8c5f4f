"""Running trials: worker processes, the jobs that they get, and the order of the work."""
