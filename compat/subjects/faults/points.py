# FORWARD
from compat.subjects.fault_points import blind_spots, damage_points, sampled, stop_points
