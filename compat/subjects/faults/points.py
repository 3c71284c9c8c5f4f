# FORWARD
from compat.subjects.fault_search import blind_spots, damage_points, sample_points, stop_points
