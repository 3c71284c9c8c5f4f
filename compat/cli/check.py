"""The command for someone's own checkpoint."""

from pathlib import Path
from typing import Any

import click

from compat.cli import options


@click.command()
@click.argument("path", type=options.EXISTING)
@options.loading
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
    from compat.model.status import exit_status
    from compat.planning.config import ScenarioEntry
    from compat.report.folder import RunFolder
    from compat.report.progress import Progress
    from compat.report.terminal import print_loads
    from compat.report.words import printable
    from compat.workflows.check import Check, describe
    from compat.workflows.resize import check_resize

    def show(text: str) -> None:
        click.echo(printable(text))

    config, load_on, say = options.config_of(asked), asked["load_on"] or ("1x1",), Progress().say
    if not resize:
        RunFolder(out).check_beside(path)
    found = describe(path, show, any_format=bool(scenario and config.load))
    if resize:
        return 0 if check_resize(found, resize, config, timeout, show, say) else 1
    checker = Check(path, found, config, trust, timeout, show, say)
    if scenario:
        entry = ScenarioEntry(file=str(scenario), load_on=load_on, load_params=asked["load_param"])
        results = checker.by_scenario(entry.runs(actions=("load",)))
    else:
        results = checker.by_recipes(load_on)
    RunFolder(out).publish(results)
    print_loads(results, out)
    return exit_status(results)
