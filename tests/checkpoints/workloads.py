"""Have a workload write its real folder, and resume from a changed one."""

import shutil
from dataclasses import replace

from compat.subjects.setups import TrainingSubject
from compat.subjects.workloads import catalog


def history_of(workload, save, load):
    family = "-".join("torch" if stack.startswith("torch") else "jax" for stack in (save, load))
    [setup] = [each for each in catalog().workload_setups(family) if (each.workload, each.move) == (workload, "same")]
    return TrainingSubject(setup).history(save, load)


def written_by(workload, stack, evaluator, folder):
    history = history_of(workload, stack, stack)
    ending = evaluator.ending(replace(history, steps=history.steps[:1]))
    assert ending.saved, ending.outcome.detail
    return replace(ending.saved, path=shutil.copytree(ending.saved.path, folder))


def resumed(workload, stack, evaluator, checkpoint, folder):
    """Return the outcome of the workload's own load from that folder, compared with what it had saved."""
    history = history_of(workload, stack, stack)
    return evaluator.ending(replace(history, steps=history.steps[1:], start=replace(checkpoint, path=folder))).outcome
