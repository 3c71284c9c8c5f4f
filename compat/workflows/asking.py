"""Answer questions from the store and from what was measured for them before, and measure the rest on request."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from compat.answers.answer import Answer
from compat.answers.answerer import Answerer
from compat.answers.question import Question
from compat.answers.remembered import Remembered
from compat.model.architectures import Architecture
from compat.model.measurements import Batch
from compat.planning.config import Config


@dataclass
class Asking:
    published: Answerer
    questions: Sequence[Question]
    workloads: Sequence[str]
    model: Architecture | None
    _runs: dict[Question, list[Batch]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.answerer = self.published
        self._remembered = {each: Remembered(each, self.published.measurements.run.date) for each in self.questions}
        self._runs = {each: found.runs() if found.can_be_reused else [] for each, found in self._remembered.items()}
        self._take_in_runs()

    def answers(self) -> dict[Answer, Question]:
        return self.answerer.answer_all(list(self._asked.values()), self.workloads, self.model)

    def measure_the_rest(self, config: Config) -> None:
        # These two are slow to import, and most questions need neither.
        from compat.report.terminal import Progress
        from compat.workflows.measuring import measure

        answers = self.answers()
        for question, asked in self._asked.items():
            unknown = (answer for answer, each in answers.items() if each is asked)
            if workloads := self.answerer.worth_measuring(unknown, asked):
                run = measure(self._remembered[question], workloads, self.model, config, Progress())
                self._runs[question].insert(0, run)
        self._take_in_runs()

    def _take_in_runs(self) -> None:
        self._asked = {q: self._remembered[q].as_installed(runs[0]) if runs else q for q, runs in self._runs.items()}
        if own := [run for runs in self._runs.values() for run in runs]:
            self.answerer = Answerer(self.published.measurements, own)
