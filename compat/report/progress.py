"""Tell the user how far a run is: a bar on a terminal, plain lines anywhere else."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

T = TypeVar("T")
LINE_EVERY_SECONDS = 15


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, text: str) -> None:
        self._console.print(text)

    def track(self, title: str, items: Iterable[T], total: int) -> Iterator[T]:
        if self._console.is_terminal and not os.environ.get("CI"):
            columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
            with bars.Progress(*columns, console=self._console) as bar:
                yield from bar.track(items, total, description=title)
            return
        shown = time.monotonic()
        self.say(f"{title}: 0 of {total}")
        for done, item in enumerate(items, 1):
            yield item
            if done == total or time.monotonic() - shown > LINE_EVERY_SECONDS:
                shown = time.monotonic()
                self.say(f"{title}: {done} of {total}")
