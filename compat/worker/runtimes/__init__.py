"""For each framework, NAME_group starts its ranks and NAME_arrays builds its arrays."""
