"""Where the bytes of a record go."""

from __future__ import annotations

import dataclasses
import hashlib
import tempfile
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from ..records import Shard

INLINE_BYTES = 1 << 16
UNHASHED_BYTES = 256


@dataclasses.dataclass(frozen=True)
class Store:
    """For one tree."""

    spill: Path | None  # larger shards go to files here; with None, only their hashes are kept
    values: bool = True  # off for a load target, where only types and placement matter
    _memories: dict[Hashable, tuple[int, Any]] = dataclasses.field(default_factory=dict)

    def shard(self, starts: Iterable[int], shape: Iterable[int], data: bytes | memoryview) -> Shard:
        shard = Shard(start=list(starts), shape=list(shape))
        if not self.values:
            shard["hex"] = ""
        elif len(data) <= (INLINE_BYTES if self.spill else UNHASHED_BYTES):
            shard["hex"] = data.hex()
        elif self.spill is None:
            shard["sha256"] = hashlib.sha256(data).hexdigest()
        else:
            self.spill.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.spill, delete=False) as file:
                file.write(data)
            shard["file"] = file.name
        return shard

    def memory_number(self, memory: Hashable, owner: Any) -> int:
        """The owner is held, so that its address cannot pass to another tensor."""
        return self._memories.setdefault(memory, (len(self._memories), owner))[0]
