"""Remember every outcome as it comes, so that nothing runs twice and a killed run can be resumed."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from compat.engine.evaluate import Evaluator
from compat.model.files import id_of
from compat.model.history import HasHistory, History
from compat.model.verdicts import Outcome
from compat.worker.records import RECORD_FORMAT

T = TypeVar("T", bound=HasHistory)
LINE = TypeAdapter(tuple[str, Outcome])


class OutcomeLog:
    """This stores outcomes by key, each as a line of a file that is only ever added to."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._lock = threading.Lock()
        self._known: dict[str, Outcome] = {}
        self._alike: dict[Outcome, Outcome] = {}  # most are the same, and need be held only once
        for path in paths:
            self._read(path)

    def get(self, key: str) -> Outcome | None:
        return self._known.get(key)

    def add(self, path: Path, key: str, outcome: Outcome) -> Outcome:
        """Store and return the outcome without its traceback, which would outweigh all else."""
        outcome = replace(outcome, traceback="")
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, path.open("ab") as file:
            self._known[key] = self._alike.setdefault(outcome, outcome)
            file.write(LINE.dump_json((key, outcome)) + b"\n")
        return outcome

    def _read(self, path: Path) -> None:
        with path.open("r+b") as file:
            line = b"\n"
            for line in file:
                try:
                    key, outcome = LINE.validate_json(line)
                except ValidationError:  # cut short when the run was killed
                    continue
                self._known[key] = self._alike.setdefault(outcome, outcome)
            if not line.endswith(b"\n"):
                file.write(b"\n")


class Journal:
    def __init__(self, evaluator: Evaluator, path: Path) -> None:
        self.evaluator, self._path = evaluator, path
        self._known = OutcomeLog([path] if path.exists() else [])
        # An outcome holds only for the very versions that gave it.
        self._stacks = {
            label: id_of(json.dumps([environment.python, environment.packages]))
            for label, environment in evaluator.environments.items()
        }

    def evaluate(self, trials: Iterable[T]) -> Iterator[tuple[T, Outcome]]:
        """Yield the known outcomes, then run the other trials. Only a harness error keeps its traceback."""
        distinct = dict.fromkeys(trials)
        known = self.known_outcomes(distinct)
        yield from known.items()
        fresh = [trial for trial in distinct if trial not in known]
        for trial, outcome in self.evaluator.evaluate(fresh):
            yield trial, self._store(self._key(trial.history), outcome)

    def recall_or_run(self, name: str, labels: tuple[str, ...], find: Callable[[], Outcome]) -> Outcome:
        """Return the stored outcome of work that is no history, or call `find` and store what it returns."""
        key = self._key_of(id_of(name), labels)
        return self._known.get(key) or self._store(key, find())

    def known_outcomes(self, trials: Iterable[T]) -> dict[T, Outcome]:
        return {trial: outcome for trial in trials if (outcome := self._known.get(self._key(trial.history)))}

    def _store(self, key: str, outcome: Outcome) -> Outcome:
        return outcome if outcome.verdict == "harness-error" else self._known.add(self._path, key, outcome)

    def _key(self, history: History) -> str:
        return self._key_of(history.id, tuple(step.stack for step in history.steps))

    def _key_of(self, name: str, labels: tuple[str, ...]) -> str:
        """Put the record format into the key, so that what passed under a weaker comparison is done again."""
        stacks = " ".join(self._stacks[label] for label in labels)
        return f"{RECORD_FORMAT} {name} {stacks} {id_of(repr(labels))[:4]}"
