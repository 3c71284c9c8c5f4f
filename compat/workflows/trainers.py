"""Install each third-party trainer of matrix/trainers/, and put it through `rehearse` as a user would."""

import contextlib
import datetime
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compat.model.errors import CompatError, UsageError
from compat.model.files import id_of, revise
from compat.model.rehearsal import Rehearsal
from compat.model.trainers import Recipe, Trainer, TrainerOutcome
from compat.planning.request import Say
from compat.processes.folders import scratch_folder
from compat.processes.group import describe_ending
from compat.processes.scrub import scrub
from compat.rehearsal.answers import LINES_SHOWN, LONGEST_LINE
from compat.stacks.catalog import Stack, as_pins, end_of
from compat.stacks.environments import Environment, prepare, process_environment
from compat.stacks.uv import BrokenStackError

# A trainer gets one thread on a CPU, no model hub, and caches that go with its inputs.
VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HOME": "{here}/hugging-face",
    "TORCHINDUCTOR_CACHE_DIR": "{here}/inductor",
}
URL = re.compile(r"\b(?:https?|file)://[^\s`'\")]+")
FOLDERS = re.compile(r"(?<![\w.…})\]>/-])/(?:[\w.+@=~-]+/)+")
SECONDS_TO_CLEAR_UP = 40


@dataclass(frozen=True)
class Settings:
    newest: bool
    timeout: float
    say: Say


def rehearse_trainers(
    recipes: Mapping[str, Recipe],
    names: Sequence[str],
    earlier: Sequence[TrainerOutcome],
    resume: bool,
    settings: Settings,
) -> Iterator[tuple[TrainerOutcome, ...]]:
    """Yield the whole table at first and after each trainer. A trainer that is not named keeps its earlier row."""
    if unknown := [name for name in names if name not in recipes]:
        raise UsageError(f"there is no trainer {unknown[0]}; give some of {', '.join(recipes)}")
    rows = {row.name: row for row in earlier}
    waiting = {name: _not_yet_run(name, recipes[name], settings.newest) for name in names}
    if resume:
        answered = {(row.name, row.recipe) for row in earlier if row.rehearsal.answer != "unknown"}
        waiting = {name: row for name, row in waiting.items() if (name, row.recipe) not in answered}
    rows |= waiting
    for name, row in waiting.items():
        yield tuple(rows[each] for each in recipes if each in rows)
        rows[name] = _measure(row, recipes[name], settings)
    yield tuple(rows[each] for each in recipes if each in rows)


def stack_of(recipe: Recipe, newest: bool) -> Stack:
    return Stack(
        label=f"trainer-{recipe.package}",
        pins=(recipe.package, *recipe.needs, *(() if newest else as_pins(recipe.pins))),
        overrides=recipe.overrides,
        python=recipe.python,
        cutoff=None if newest else end_of(recipe.date),
    )


def _not_yet_run(name: str, recipe: Recipe, newest: bool) -> TrainerOutcome:
    contents = [(file.name, file.read_bytes()) for file in _input_files(recipe)]
    return TrainerOutcome(
        name=name,
        title=recipe.trainers[name].title,
        package=recipe.package,
        date=datetime.datetime.now(datetime.UTC).date(),
        rehearsal=Rehearsal(answer="unknown", summary="The run was stopped before this trainer had an answer."),
        recipe=id_of(repr([contents, newest])),
    )


def _input_files(recipe: Recipe) -> list[Path]:
    """Return the modules that all recipes share, and the recipe's own files."""
    return [*sorted(recipe.folder.parent.glob("common/*.py")), *sorted(filter(Path.is_file, recipe.folder.iterdir()))]


def _measure(row: TrainerOutcome, recipe: Recipe, settings: Settings) -> TrainerOutcome:
    trainer = recipe.trainers[row.name]
    try:
        environment = prepare(stack_of(recipe, settings.newest), settings.say)
    except (BrokenStackError, CompatError) as error:
        found = _unknown("It could not be installed.", str(error))
    else:
        versions = environment.packages
        libraries = {name: versions[name] for name in recipe.libraries if name in versions}
        row = revise(row, version=versions.get(recipe.package, ""), libraries=libraries, python=environment.python)
        settings.say(f"Rehearsing {row.name} {row.version}")
        found = _rehearse(trainer, recipe, environment, settings.timeout)
    pins = ", ".join(f"{name} {version}" for name, version in recipe.pins.items())
    confirmed = f"With {pins}: {' '.join(trainer.confirmed.split())}" if trainer.agrees_with(found) else ""
    found = revise(_for_publishing(found), start=trainer.start, restart=trainer.restart)
    return revise(row, rehearsal=found, confirmed=confirmed)


def _rehearse(trainer: Trainer, recipe: Recipe, environment: Environment, timeout: float) -> Rehearsal:
    with scratch_folder() as here:
        for file in _input_files(recipe):
            shutil.copy(file, here)
        variables = process_environment(environment.stack)
        variables |= {name: text.replace("{here}", str(here)) for name, text in (VARIABLES | recipe.variables).items()}
        variables["PATH"] = os.pathsep.join([str(environment.interpreter.parent), variables.get("PATH", os.defpath)])
        del variables["PYTHONDONTWRITEBYTECODE"]  # or each launch would compile the libraries again
        status, printed, errors = _run(["bash", "-c", recipe.prepare], here, variables, timeout)
        if status != 0:
            ending = f"took more than {timeout:g} s" if status is None else describe_ending(status)
            return _unknown(f"Its inputs could not be made: the command for that {ending}.", printed + errors)
        options = [f"--start={trainer.start}", f"--restart={trainer.restart}", f"--timeout={timeout}", "--json"]
        _, printed, errors = _run([sys.executable, "-P", "-m", "compat", "rehearse", *options], here, variables, None)
    if not printed.strip():
        return _unknown("The rehearsal itself failed, which says nothing of the trainer.", errors)
    return Rehearsal.model_validate_json(printed)


def _run(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], timeout: float | None
) -> tuple[int | None, str, str]:
    """Return a command's status, or None after a time-out, with its output and its errors. Leave no process behind."""
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=errors,
            start_new_session=True,
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            for number in (signal.SIGTERM, signal.SIGKILL):  # the first lets `rehearse` end its launch
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, number)
                    process.wait(SECONDS_TO_CLEAR_UP)
        for file in (printed, errors):
            file.seek(0)
        return status, printed.read().decode(errors="replace"), errors.read().decode(errors="replace")


def _unknown(summary: str, output: str) -> Rehearsal:
    lines = [line[:LONGEST_LINE] for line in without_places(output).splitlines() if line.strip()]
    return Rehearsal(answer="unknown", summary=summary, output="\n".join(lines[-LINES_SHOWN:]))


def _for_publishing(found: Rehearsal) -> Rehearsal:
    return revise(
        found,
        summary=without_places(found.summary),
        output=without_places(found.output),
        remarks=tuple(map(without_places, found.remarks)),
        differences=tuple(revise(loss, detail=without_places(loss.detail)) for loss in found.differences),
        curves=(),
    )


def without_places(text: str) -> str:
    """Drop every folder and URL from a text. `scrub` keeps those that a user may need, but this text is published."""
    return FOLDERS.sub("…/", URL.sub("<URL>", scrub(text)))
