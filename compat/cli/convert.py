"""The commands that compare two checkpoints and convert one."""

import contextlib
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compat.cli import options
from compat.cli.check import show

if TYPE_CHECKING:
    from compat.checkpoints.renaming import Rename
    from compat.checkpoints.targets import Format


def _patterns(_: click.Context, __: click.Parameter, texts: Iterable[str]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(text) for text in texts]
    except re.error as error:
        raise click.BadParameter(f"{error.pattern!r} is not a regular expression: {error}") from error


def _renames(context: click.Context, parameter: click.Parameter, pairs: Iterable[str]) -> "list[Rename]":
    found = []
    for pair in pairs:
        source, equals, text = pair.rpartition("=")  # a regular expression can hold an = too
        if not equals:
            raise click.BadParameter(f"{pair!r} is not REGEX=TEXT")
        [pattern] = _patterns(context, parameter, [source])
        try:
            pattern.sub(text, "")
        except (re.error, IndexError) as error:
            raise click.BadParameter(f"{text!r} cannot replace {source!r}: {error}") from error
        found.append((pattern, text))
    return found


def _tolerance(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter("give a finite number that is not below 0")
    return value


renaming = click.option(
    "--rename",
    "renames",
    multiple=True,
    metavar="REGEX=TEXT",
    callback=_renames,
    help="Replace in the first checkpoint's key paths, which are joined with /. May be repeated.",
)


def dropping(what: str) -> Any:
    return click.option("--drop", multiple=True, metavar="REGEX", callback=_patterns, help=f"Leave out {what}.")


def allowing(what: str) -> Any:
    kinds = click.Choice(["keys", "containers", "types", "versions", "metadata"], case_sensitive=False)
    return click.option("--allow", multiple=True, type=kinds, help=f"{what}. May be repeated.")


@click.command()
@click.argument("a")
@click.argument("b")
@renaming
@dropping("the paths and the files, of either, that hold a match")
@allowing("Do not count differences of this kind")
@click.option("--rtol", type=float, callback=_tolerance, metavar="X", help="Floats may differ by this share of A's.")
@click.option("--atol", type=float, callback=_tolerance, metavar="X", help="Floats may differ by this much.")
@click.option("--load", multiple=True, metavar="STACK", help="A stack to read them in. May be repeated.")
@options.project
@options.reading
def compare(
    a: str,
    b: str,
    renames: "list[Rename]",
    rtol: float | None,
    atol: float | None,
    trust: bool,
    timeout: float,
    **asked: Any,
) -> int:
    """Say how the checkpoints A and B differ, leaf by leaf, in any two formats.

    The status is 0 if they hold the same keys, dtypes, shapes, values, metadata and other files, and 1 if not.
    """
    from compat.planning.request import chosen_stacks
    from compat.report.terminal import Progress
    from compat.workflows.compare import Comparer
    from compat.workflows.reading import opened, readers_for

    [stacks], say = chosen_stacks(options.config_of(asked), asked["load"]), Progress().say
    with contextlib.ExitStack() as held:
        sources = [held.enter_context(opened(each, say)) for each in (a, b)]
        sides = [source.inventory(deep=False) for source in sources]
        for side in sides:
            side.require_whole()
        tolerance = (rtol or 0, atol or 0) if rtol or atol else None
        readers = held.enter_context(readers_for(timeout, trust, say))
        found = Comparer(readers, stacks, tolerance, asked["drop"], asked["allow"]).checkpoints(sides, renames)
        show(found.lines(), *sources)
    return 0 if found.is_same else 1


@click.command()
@click.argument("source")
@click.argument("target")
@click.option("--to", required=True, type=click.Choice(["orbax", "dcp", "torch", "safetensors"]), help="The format.")
@click.option("--for", "wanted", required=True, metavar="STACK", help="The stack that writes it, and must load it.")
@click.option("--from", "reader", metavar="STACK", help="The stack that reads SOURCE.  [default: a recent one]")
@renaming
@dropping("the paths and the files of SOURCE that hold a match")
@allowing("Convert although something of this kind changes")
@click.option(
    "--integer-keys",
    multiple=True,
    metavar="REGEX",
    callback=_patterns,
    help="The dicts at SOURCE's paths that hold a match had integer keys, which its format stored as text.",
)
@options.project
@options.reading
def convert(source: str, target: str, to: "Format", wanted: str, reader: str | None, **asked: Any) -> int:
    """Write the checkpoint at SOURCE anew, for another stack or in another format.

    TARGET appears only once it has been loaded in that stack and compared with SOURCE. SOURCE is never changed.
    """
    from compat.checkpoints.remote import URL
    from compat.planning.request import chosen_stacks
    from compat.report.terminal import Progress
    from compat.workflows.convert import Conversion, check_target
    from compat.workflows.reading import opened, readers_for

    if URL.fullmatch(target):
        raise click.UsageError("TARGET must be a path on this machine; upload it afterwards")
    check_target(Path(target), None if URL.fullmatch(source) else Path(source))
    writers, read_in = chosen_stacks(options.config_of(asked), [wanted], [reader] if reader else [])
    if writers[1:]:
        raise click.UsageError(f"--for needs one stack, and {wanted} stands for {len(writers)}")
    say = Progress().say
    with opened(source, say) as found:
        inventory = found.inventory()
        inventory.require_whole()
        check_target(Path(target), inventory.path)
        with readers_for(asked["timeout"], asked["trust"], say) as readers:
            edits = asked["renames"], asked["drop"], asked["allow"], asked["integer_keys"]
            job = Conversion(inventory, Path(target), to, writers[0], readers, read_in, *edits)
            show(job.run(), found)
    return 0
