"""The stacks that take part in a sweep, resolved but not built."""

import datetime
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from compat.model.files import write_text
from compat.model.ids import id_of
from compat.model.results import StackInfo
from compat.processes.pool import default_jobs
from compat.processes.scrub import scrub
from compat.processes.threads import in_threads
from compat.stacks import uv
from compat.stacks.catalog import Stack
from compat.stacks.pythons import find_python
from compat.stacks.releases import Release


@dataclass(frozen=True, eq=False)
class Member:
    """A release, or else a named stack or a mixture of two releases that is needed for a finding."""

    stack: Stack
    resolution: uv.Resolution
    release: Release | None = None
    error: str = ""  # why it does not resolve

    @property
    def label(self) -> str:
        return self.stack.label

    @functools.cached_property
    def key(self) -> str:
        """It changes with any of its versions."""
        return id_of(json.dumps([self.stack.python, sorted(self.resolution.versions.items()), self.error]))

    @property
    def info(self) -> StackInfo:
        return StackInfo(python=self.stack.python, packages=self.resolution.versions)


def resolved(stacks: Iterable[tuple[Stack, Release | None]], locks: Path) -> list[Member]:
    """The versions of a day that is over are kept in the folder `locks`, and not asked for again."""

    def member(stack: Stack, release: Release | None) -> Member:
        asked = [stack.model_dump_json(), stack.locked_versions, uv.sources()]
        file = locks / f"{id_of(json.dumps(asked))}.json"
        if file.is_file():
            return Member(stack, uv.Resolution(*json.loads(file.read_text())), release)
        try:
            resolution = uv.resolve(stack, find_python(stack.python))
        except uv.BrokenStackError as error:
            return Member(stack, uv.Resolution({}, 0), release, scrub(str(error)))
        if str(stack.cutoff) < datetime.datetime.now(datetime.UTC).isoformat():
            write_text(file, json.dumps([resolution.versions, resolution.download_bytes]))
        return Member(stack, resolution, release)

    return list(in_threads(lambda pair: member(*pair), stacks, default_jobs()))
