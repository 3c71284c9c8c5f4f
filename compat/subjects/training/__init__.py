"""Training that is stopped and resumed: generated setups, and the workloads."""
