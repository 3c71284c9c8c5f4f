# FORWARD
from .watcher import FROM_ELSEWHERE
from .watcher import WatchedRank
from .watcher import Operation
from .watcher import Watch
