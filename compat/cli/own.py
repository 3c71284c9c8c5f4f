"""The commands for a user's own checkpoints."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compat.cli import options
from compat.errors import HarnessError, UsageError

if TYPE_CHECKING:
    from compat.check.found import Checkpoint
    from compat.config import Config
    from compat.results import Results

loading_options = options.together(
    options.stack_option("load"), options.side_options("load"), options.project, options.out
)


@click.command()
@click.argument("path", type=options.EXISTING)
@loading_options
@click.option("--scenario", type=options.FILE, help="Load it with this file's `load`, and not with our recipes.")
@click.option(
    "--resize", type=click.IntRange(1, 1 << 20), metavar="WORLD", help="Only say what that world size would break."
)
@click.option("--trust", is_flag=True, help="Let its pickles run any code.")
@click.option("--timeout", type=click.FloatRange(0.001, 1e6), default=3600.0, metavar="SECONDS", help="For one load.")
def check(
    path: Path, out: Path, scenario: Path | None, resize: int | None, trust: bool, timeout: float, **asked: Any
) -> int:
    """Say what the checkpoint at PATH is, and load it in each stack. Nothing is written into PATH.

    With no --load, that is every named stack of its framework.
    """
    from compat.check import run
    from compat.check.identify import UnknownFormatError, identify
    from compat.check.loading import FRAMEWORK
    from compat.config import ScenarioEntry
    from compat.progress import Progress
    from compat.report.terminal import printable
    from compat.request import chosen_stacks
    from compat.run import prepare_stacks
    from compat.running.pool import Pool, cores

    def say(text: str) -> None:
        click.echo(printable(text))

    config, load_on = _config(asked), asked["load_on"] or ("1x1",)
    if not resize:
        _check_out(out, path)
    try:
        found = identify(path)
    except UnknownFormatError:
        if not (scenario and config.load):
            raise
        found = []
    for each in found:
        say(f"{each.path} is {each.what}\n  written by: {each.writers}\n  topology: {each.topology}")
    if resize:
        return _resize(found, resize, config, timeout)
    entry = ScenarioEntry(file=str(scenario), load_on=load_on, load_params=asked["load_param"])
    runs = entry.runs(steps=("load",)) if scenario else []
    [stacks] = chosen_stacks(config, config.load or [FRAMEWORK[found[0].kind] or "jax"])
    refused = not trust and any(each.untrusted for each in found)
    prepared = run.untried(stacks, found) if refused else prepare_stacks(stacks, Progress())
    results = []
    with Pool(timeout, cores()) as pool:
        checker = run.Check(pool, prepared, trust, say)
        if scenario:
            results = checker.by_scenario(path, runs)
        for each in () if scenario else found:
            results += checker.by_recipes(each, "/".join(filter(None, [path.resolve().name, each.name])), load_on)
    return _finish(run.as_results(stacks, prepared, results), out)


def _resize(found: "list[Checkpoint]", world: int, config: "Config", timeout: float) -> int:
    from compat.check import run
    from compat.progress import Progress
    from compat.report.terminal import printable
    from compat.request import built, chosen_stacks
    from compat.running.pool import Pool

    if not found or found[0].kind not in ("dcp", "orbax"):
        raise UsageError("--resize needs a DCP or Orbax checkpoint; the other formats do not depend on the world size")
    status = 0
    for checkpoint in found:
        if checkpoint.kind == "orbax":
            [environment] = built(chosen_stacks(config, config.load or ["0.11"])[0][-1:], Progress())
            with Pool(timeout, 1) as pool:
                checkpoint = run.with_shapes(checkpoint, pool, environment)
        problems, serious = run.resize_problems(checkpoint, world)
        click.echo(f"At world size {world}:")
        for line in problems or ["no per-rank key is missing or left unread, and every split array divides"]:
            click.echo(printable(f"  {line}"))
        status |= serious
    return status


@click.command()
@click.argument("folder", type=options.FOLDER)
@click.option("--scenario", type=options.FILE, required=True, help="The file whose `save` runs.")
@click.option("--save", metavar="STACK", help="The stack that saves.  [default: this interpreter]")
@options.side_options("save")
@options.project
@options.timeout
def keep(folder: Path, scenario: Path, save: str | None, timeout: float, **asked: Any) -> int:
    """Run a scenario's save, and keep its checkpoint and expected values in a new FOLDER, for `verify`."""
    from compat import kept
    from compat.config import ScenarioEntry
    from compat.progress import Progress
    from compat.request import built, chosen_stacks
    from compat.run import stack_info
    from compat.running import steps
    from compat.running.pool import Pool

    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; keep each checkpoint in a folder of its own")
    entry = ScenarioEntry(file=str(scenario), save_on=asked["save_on"] or ("1x1",), save_params=asked["save_param"])
    runs, [stacks] = entry.runs(steps=("save",)), chosen_stacks(_config(asked), [save or sys.executable])
    if len(runs) > 1 or len(stacks) > 1:
        raise UsageError("keep takes one stack and one topology")
    [environment] = built(stacks, Progress())
    with Pool(timeout, 1) as pool:
        saved = steps.save(pool, runs[0], environment)
        if saved.failure and saved.failure.verdict == "harness-error":
            raise HarnessError(saved.failure.detail)
        if saved.failure:
            click.echo(f"{saved.failure.verdict}: {saved.failure.detail}")
            return 1
        kept.keep(saved, folder, environment.label, stack_info(stacks[0], environment), runs[0].save_on)
    click.echo(f"Kept in {folder}")
    return 0


@click.command()
@click.argument("folder", type=options.EXISTING)
@click.option("--scenario", type=options.FILE, required=True, help="The file whose `load` runs.")
@loading_options
@options.timeout
def verify(folder: Path, scenario: Path, out: Path, timeout: float, **asked: Any) -> int:
    """Load a kept checkpoint with today's code, and compare it with the values that were kept."""
    from compat import api
    from compat.config import ScenarioEntry
    from compat.progress import Progress

    _check_out(out, folder)
    entry = ScenarioEntry(file=str(scenario), load_on=asked["load_on"], load_params=asked["load_param"])
    return _finish(api.verify(folder, entry, _config(asked), timeout, Progress()), out)


def _check_out(out: Path, folder: Path) -> None:
    from compat.report.folder import RunFolder

    if out.resolve().is_relative_to(folder.resolve()):
        raise UsageError(f"the report would be written into {folder}; give an --out elsewhere")
    RunFolder(out).check()


def _config(asked: dict[str, Any]) -> "Config":
    from compat.config import read_config
    from compat.files import replace

    config = read_config(asked["config_file"])
    return replace(config, extras=(*config.extras, *asked["extras"]), load=asked.get("load") or config.load)


def _finish(results: "Results", out: Path) -> int:
    from compat.report.folder import RunFolder
    from compat.report.terminal import print_table
    from compat.run import exit_status

    RunFolder(out).publish(results)
    rows = ((r.load, results.stacks[r.load].summary, r.load_on, r.verdict, r.detail) for r in results.results)
    print_table(("Stack", "Versions", "On", "Verdict", "Detail"), rows)
    click.echo(f"Report: {out / 'index.html'}")
    return exit_status(results)
