"""Find what `ask --measure` has run for a question. It lies in the user's cache, and never in the published store."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from compat.answers.question import Question, StackSide
from compat.answers.stated import is_exact
from compat.model.files import cache_directory, id_of, revise
from compat.model.measurements import STORE, Batch, read_measurements


@dataclass(frozen=True)
class Remembered:
    question: Question
    published: str  # the date of the published run, which changes whenever the trainers do

    @property
    def folder(self) -> Path:
        """Return the folder of the question's runs, each of which has a folder in it."""
        sides = (self.question.save, self.question.load)
        identity = [[side.versions.model_dump(), sorted(side.others.items())] for side in sides]
        return cache_directory() / "measured" / id_of(json.dumps([identity, self.published], sort_keys=True))

    @property
    def can_be_reused(self) -> bool:
        """Say whether its stacks would get the same versions again, which a range or a URL does not promise."""
        return all(map(is_exact, (*self.question.save.others.values(), *self.question.load.others.values())))

    def runs(self) -> list[Batch]:
        """Return its runs, the latest first."""
        found = (read_measurements(file.parent).run for file in self.folder.glob(f"*/{STORE}"))
        return sorted(found, key=lambda run: run.date, reverse=True)

    def as_installed(self, run: Batch) -> Question:
        """Return the question with the versions that a run's two stacks turned out to have."""
        stacks = list(run.stacks.values())

        def installed(side: StackSide, position: int) -> StackSide:
            if not (versions := stacks[position]).packages:
                return side
            others = {name: text for name, text in side.others.items() if name not in versions.packages}
            return replace(side, versions=revise(versions, framework=side.framework), others=others)

        return replace(self.question, save=installed(self.question.save, 0), load=installed(self.question.load, -1))
