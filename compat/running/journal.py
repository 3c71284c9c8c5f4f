"""Remember every outcome as it comes, so that nothing runs twice and a killed run can be resumed."""

import json
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from compat.cases.model import Case
from compat.ids import id_of
from compat.running.evaluate import Evaluator
from compat.trials import Trial
from compat.verdicts import Outcome
from compat.worker.records import RECORD_FORMAT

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

    def evaluate(self, trials: Iterable[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        """As the evaluator's, but without tracebacks, which would outweigh all else."""
        distinct = dict.fromkeys(trials)
        known = self.recorded(distinct)
        yield from known.items()
        fresh = [trial for trial in distinct if trial not in known]
        for trial, outcome in self.evaluator.evaluate(fresh):
            yield trial, outcome if outcome.verdict == "harness-error" else self._record(trial, outcome)

    def recorded(self, trials: Iterable[Trial]) -> dict[Trial, Outcome]:
        return {trial: outcome for trial in trials if (outcome := self._known.get(self._key(trial)))}

    def _key(self, trial: Trial) -> str:
        """What a judge passed that saw less than today's is done again."""
        subject = trial.subject
        name = subject.id if isinstance(subject, Case) else id_of(subject.model_dump_json())
        stacks = f"{self._stacks[trial.save]} {self._stacks[trial.load]} {id_of(repr(trial.cell))[:4]}"
        return f"{RECORD_FORMAT} {name} {stacks}"

    def _record(self, trial: Trial, outcome: Outcome) -> Outcome:
        key, outcome = self._key(trial), replace(outcome, traceback="")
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
