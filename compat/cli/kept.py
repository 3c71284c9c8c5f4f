"""The commands that keep a checkpoint, and hold later code to it."""

import sys
from pathlib import Path
from typing import Any

import click

from compat.cli import options


@click.command()
@click.argument("folder", type=options.FOLDER)
@click.option("--scenario", type=options.FILE, required=True, help="The file whose `save` runs.")
@click.option("--save", metavar="STACK", help="The stack that saves.  [default: this interpreter]")
@options.side_options("save")
@options.project
@options.timeout
def keep(folder: Path, scenario: Path, save: str | None, timeout: float, **asked: Any) -> int:
    """Run a scenario's save, and keep its checkpoint and expected values in a new FOLDER, for `verify`."""
    from compat.planning.config import ScenarioEntry
    from compat.report.progress import Progress
    from compat.report.words import printable
    from compat.workflows import kept

    entry = ScenarioEntry(file=str(scenario), save_on=asked["save_on"] or ("1x1",), save_params=asked["save_param"])
    outcome = kept.keep(folder, entry, options.config_of(asked), save or sys.executable, timeout, Progress().say)
    if outcome.verdict != "pass":
        click.echo(printable(f"{outcome.verdict}: {outcome.detail}"))
        return 1
    click.echo(f"Kept in {folder}")
    return 0


@click.command()
@click.argument("folder", type=options.EXISTING)
@click.option("--scenario", type=options.FILE, required=True, help="The file whose `load` runs.")
@options.loading
@options.timeout
def verify(folder: Path, scenario: Path, out: Path, timeout: float, **asked: Any) -> int:
    """Load a kept checkpoint with today's code, and compare it with the values that were kept."""
    from compat.model.status import exit_status
    from compat.planning.config import ScenarioEntry
    from compat.report.folder import RunFolder
    from compat.report.progress import Progress
    from compat.report.terminal import print_loads
    from compat.workflows import kept

    RunFolder(out).check_beside(folder)
    entry = ScenarioEntry(file=str(scenario), load_on=asked["load_on"], load_params=asked["load_param"])
    results = kept.verify(folder, entry, options.config_of(asked), timeout, Progress().say)
    RunFolder(out).publish(results)
    print_loads(results, out)
    return exit_status(results)
