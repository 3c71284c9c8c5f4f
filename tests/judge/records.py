import json

from compat.worker.recording.arrays import ShardStore
from compat.worker.recording.observer import Observer


def record(state):
    """Return the record as the host gets it from a worker."""
    return json.loads(json.dumps(Observer(ShardStore(None)).observe(state)))
