"""A scenario with a kill, a full disk or a damage at one point, as a subject."""
