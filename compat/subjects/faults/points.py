# FORWARD
from compat.subjects.fault_search import blind_spots, damage_points, sampled, stop_points
