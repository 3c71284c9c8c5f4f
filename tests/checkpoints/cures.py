"""Run the `convert` command that a finding shows, between a real save and the real load that failed."""

import shlex
import shutil
import subprocess
from dataclasses import replace

from compat.subjects.stored import built_in_scenarios
from tests.checkpoints.workloads import history_of
from tests.conftest import COMMAND


def before_and_after(entry, cure, save, load, evaluator, folder):
    name, pattern = entry.convert_test.subject, entry.convert_test.checkpoint
    scenario = built_in_scenarios().get(name)
    history = scenario.runs(name)[0].history(save, load) if scenario else history_of(name, save, load)
    saved = evaluator.ending(replace(history, steps=history.steps[:1])).saved
    old, new = shutil.copytree(saved.path, folder / "old"), folder / "new"
    part = next(old.glob(pattern)).name if pattern else ""
    command = [*COMMAND, "convert", old / part, new / part, "--for", load, "--from", save, *shlex.split(cure.options)]
    subprocess.run(command, check=True)
    loads = (replace(history, steps=history.steps[1:], start=replace(saved, path=path)) for path in (old, new))
    return [evaluator.ending(each).outcome for each in loads]


def holds_what_was_stored(outcome):
    """Another JAX may still draw other random numbers, which is a finding of its own."""
    return outcome.verdict in ("pass", "corrupt") and all(each.is_in_continuation for each in outcome.symptoms)
