"""Run workloads between the two stacks of a question, so that `ask` can answer what no published measurement does."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from compat.answers.question import Question
from compat.answers.remembered import Remembered
from compat.model.architectures import Architecture
from compat.model.files import revise
from compat.model.measurements import Batch, batch_of_run, store_of, write_measurements
from compat.model.results import Results
from compat.planning.config import Config
from compat.planning.plan import shard_cells
from compat.planning.request import plan_for
from compat.planning.selection import Selection
from compat.report.terminal import Progress
from compat.subjects.workloads import catalog
from compat.workflows.grid import Settings, run_plan


def run_question(
    question: Question, workloads: Sequence[str], model: Architecture | None, config: Config, progress: Progress
) -> Results:
    """Run these workloads for the question's class of move, with none of their hazards, cases or scenarios."""
    moves = catalog().moves[f"{question.save.framework}-{question.load.framework}"]
    save_on, load_on = ([on, *(["1x1"] if model else [])] for on in moves[question.move])
    selection = Selection(save_on=save_on, load_on=load_on, workloads=workloads, models=[model.type] if model else ())
    stacks = revise(config, save=(question.save.reference,), load=(question.load.reference,))
    plan, prepared = plan_for(stacks, selection, progress.say)
    with tempfile.TemporaryDirectory(prefix="ckpt-compat-") as folder:
        journal = Path(folder, "journal.jsonl")
        results = run_plan(plan, shard_cells(plan, 1, 1), prepared, journal, Settings(explain=False), progress)
    if not results.run.finished:
        raise KeyboardInterrupt
    return results


def measure(
    remembered: Remembered, workloads: Sequence[str], model: Architecture | None, config: Config, progress: Progress
) -> Batch:
    """Run these workloads for a question, and keep the measurements for the next time that it is asked."""
    run = batch_of_run(run_question(remembered.question, workloads, model, config, progress))
    if remembered.can_be_reused:
        remembered.folder.mkdir(parents=True, exist_ok=True)
        write_measurements(Path(tempfile.mkdtemp(dir=remembered.folder)), store_of([run]))
    return run
