"""The hop between two frameworks, which their integrations share."""
