# FORWARD
from .watcher import FROM_ELSEWHERE
from .watcher import TICK_SECONDS
from .watcher import QUIET_TICKS
from .watcher import LONGEST_TURN_SECONDS
from .watcher import WatchedRank
from .watcher import Operation
from .watcher import Watch
from .watcher import is_running
