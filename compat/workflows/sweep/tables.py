"""The workloads that every release loads from every release, and their answers folded into ranges."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from compat.findings.clusters import Known
from compat.findings.parts import parts_hit, subjects_for_parts, verdict_of
from compat.model.runtimes import RUNTIMES
from compat.model.sweep import Answer, Span, Table
from compat.model.verdicts import Outcome
from compat.subjects.subject import Trial
from compat.subjects.training.catalog import catalog
from compat.subjects.training.subject import TrainingSubject
from compat.worker.wire import shortened
from compat.workflows.sweep.members import Member
from compat.workflows.sweep.visits import Pair

MOVES = ("same", "fewer")


def swept_subjects(framework: str) -> list[TrainingSubject]:
    """They take no training step after the load, which would cost many times as much."""
    setups = catalog().workload_setups(f"{framework}-{framework}")
    chosen = (each for each in setups if each.workload in RUNTIMES[framework].swept_workloads and each.move in MOVES)
    return [TrainingSubject(setup, last="training") for setup in chosen]


def table_pairs(subjects: Sequence[TrainingSubject], releases: Sequence[Member]) -> Iterator[Pair]:
    return itertools.starmap(Pair, itertools.product(subjects, releases, releases))


def folded_tables(
    subjects: Sequence[TrainingSubject], releases: Sequence[Member], outcome: Callable[[Pair], Outcome], known: Known
) -> tuple[list[Answer], list[Table], dict[str, Pair]]:
    """Also, by finding, the first pair that shows it."""
    answers: dict[str, tuple[int, Answer]] = {}
    examples: dict[str, Pair] = {}

    def number(pair: Pair) -> int:
        answer = _answer(pair, outcome, known)
        for name in answer.findings:
            examples.setdefault(name, pair)
        return answers.setdefault(answer.model_dump_json(), (len(answers), answer))[0]

    tables = []
    for subject in subjects:
        cells = [tuple(number(Pair(subject, saver, loader)) for loader in releases) for saver in releases]
        rows, columns = folded(releases, cells), folded(releases, list(zip(*cells, strict=True)))
        fields = subject.setup.model_dump(include={"workload", "move", "save_on", "load_on"})
        kept = [[cells[row][column] for column in columns] for row in rows]
        tables.append(Table(**fields, rows=tuple(rows.values()), columns=tuple(columns.values()), cells=kept))  # type: ignore[arg-type]
    return [answer for _, answer in answers.values()], tables, examples


def folded(releases: Sequence[Member], values: Sequence[Hashable]) -> dict[int, Span]:
    """Each run of neighbours with one value, by the position of its first."""
    runs = (list(run) for _, run in itertools.groupby(range(len(releases)), key=values.__getitem__))
    return {run[0]: (version_of(releases[run[0]]), version_of(releases[run[-1]])) for run in runs}


def version_of(member: Member) -> str:
    return str(member.release and member.release.version)


def _answer(pair: Pair, outcome: Callable[[Pair], Outcome], known: Known) -> Answer:
    whole, trial = outcome(pair), Trial(pair.subject, pair.saver.label, pair.loader.label)
    by_part = {part: outcome(replace(pair, subject=s)) for part, s in subjects_for_parts(pair.subject, whole).items()}
    parts = {part: verdict_of(part, each) for part, each in by_part.items()}
    if whole.verdict in ("unsupported", "broken-stack", "harness-error"):
        return Answer(parts=parts, detail=shortened(whole.detail, 300))
    symptoms = [symptom for part, each in by_part.items() for symptom in each.symptoms if part in parts_hit(symptom)]
    # Several findings can stand behind one error, as when Flax has renamed more than one thing.
    entries = {s: [e.id for e in known.entries(trial) if e.describes(s, pair.subject.features())] for s in symptoms}
    return Answer(
        parts=parts,
        findings=tuple(sorted({name for names in entries.values() for name in names})),
        unlisted=tuple(sorted({symptom.fingerprint for symptom, names in entries.items() if not names})),
    )
