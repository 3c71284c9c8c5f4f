"""Remember every outcome as it comes, so that nothing runs twice and a killed run can be resumed."""

import json
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from compat.engine.evaluate import Evaluator
from compat.model.history import HasHistory, History
from compat.model.ids import id_of
from compat.model.verdicts import Outcome
from compat.worker.records import RECORD_FORMAT

T = TypeVar("T", bound=HasHistory)
LINE = TypeAdapter(tuple[str, Outcome])


class Journal:
    def __init__(self, evaluator: Evaluator, path: Path) -> None:
        self.evaluator, self._path = evaluator, path
        self._lock = threading.Lock()
        self._known: dict[str, Outcome] = {}
        # An outcome holds only for the very versions that gave it.
        self._stacks = {
            label: id_of(json.dumps([environment.python, environment.packages]))
            for label, environment in evaluator.environments.items()
        }
        if path.exists():
            self._read()

    def evaluate(self, trials: Iterable[T]) -> Iterator[tuple[T, Outcome]]:
        """As the evaluator's, but without tracebacks, which would outweigh all else."""
        distinct = dict.fromkeys(trials)
        known = self.recorded(distinct)
        yield from known.items()
        fresh = [trial for trial in distinct if trial not in known]
        for trial, outcome in self.evaluator.evaluate(fresh):
            yield trial, outcome if outcome.verdict == "harness-error" else self._record(trial.history, outcome)

    def recorded(self, trials: Iterable[T]) -> dict[T, Outcome]:
        return {trial: outcome for trial in trials if (outcome := self._known.get(self._key(trial.history)))}

    def _key(self, history: History) -> str:
        """What a judge passed that saw less than today's is done again."""
        labels = tuple(step.stack for step in history.steps)
        stacks = " ".join(self._stacks[label] for label in labels)
        return f"{RECORD_FORMAT} {history.id} {stacks} {id_of(repr(labels))[:4]}"

    def _record(self, history: History, outcome: Outcome) -> Outcome:
        key, outcome = self._key(history), replace(outcome, traceback="")
        with self._lock, self._path.open("ab") as file:
            self._known[key] = outcome
            file.write(LINE.dump_json((key, outcome)) + b"\n")
        return outcome

    def _read(self) -> None:
        with self._path.open("r+b") as file:
            for line in file:
                try:
                    key, outcome = LINE.validate_json(line)
                except ValidationError:  # cut short when the run was killed
                    continue
                self._known[key] = outcome
            file.write(b"\n")
