"""The command that checks someone's own checkpoint."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compat.cli import options

if TYPE_CHECKING:
    from compat.checkpoints.remote import Source


def show(lines: Iterable[str], *sources: "Source") -> None:
    from compat.report.words import printable

    for line in lines:
        for source in sources:
            line = source.told(line)
        click.echo(printable(line))


@click.command()
@click.argument("path")
@options.loading
@click.option("--scenario", type=options.FILE, help="Load it with this file's `load`, and not with our recipes.")
@click.option(
    "--resize", type=click.IntRange(1, 1 << 20), metavar="WORLD", help="Only say what that world size would break."
)
@options.reading
def check(
    path: str, out: Path, scenario: Path | None, resize: int | None, trust: bool, timeout: float, **asked: Any
) -> int:
    """Account for every file of the checkpoint at PATH, and load it in each stack. Nothing is written into PATH.

    With no --load, that is every named stack of its framework. PATH may be an s3:// or gs:// URL.
    """
    from compat.checkpoints.resize import at_world_size
    from compat.checkpoints.series import AmbiguousStepError
    from compat.model.history import Checkpoint
    from compat.planning.config import ScenarioEntry
    from compat.report.checked import inventory_lines
    from compat.report.folder import RunFolder
    from compat.report.terminal import Progress, print_loads
    from compat.workflows.check import Check
    from compat.workflows.reading import opened

    config, load_on, say = options.config_of(asked), asked["load_on"] or ("1x1",), Progress().say
    with opened(path, say) as source:
        if not resize:
            RunFolder(out).check_beside(source.path)
        try:
            inventory = source.inventory(deep=not resize)
        except AmbiguousStepError:
            if not scenario:
                raise
            inventory = source.inventory(as_step=True)  # the user's load chooses, so all are verified
        inventory.require_whole(for_resume=not scenario, any_format=bool(scenario and config.load))
        if resize:
            is_fine, lines = at_world_size(inventory, resize)
            show([*lines, "", *inventory_lines(inventory, is_verified=False)], source)
            return 0 if is_fine else 1
        checker = Check(inventory, config, trust, timeout, say)
        if scenario:
            entry = ScenarioEntry(file=str(scenario), load_on=load_on, load_params=asked["load_param"])
            checked = checker.by_scenario(Checkpoint(source.path), entry.runs(actions=("load",)))
        else:
            checked = checker.by_recipes(load_on)
        RunFolder(out).publish(checked.results)
        show(checked.lines(source, RunFolder(out).keep_code if sys.stdout.isatty() else None), source)
    print_loads(checked.results, out)
    show(["", checked.verdict()], source)
    return checked.status
