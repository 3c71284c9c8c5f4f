import json

from compat.worker.recording.observer import Observer
from compat.worker.recording.store import Store


def record(state):
    """As the host gets it from a worker."""
    return json.loads(json.dumps(Observer(Store(None)).observe(state)))
