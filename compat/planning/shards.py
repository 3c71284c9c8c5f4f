# FORWARD
from compat.planning.plan import cells_of_shard, shard_cells, shard_names
