"""Define the commands that look after stacks and ask about versions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compat.cli import options
from compat.model.errors import UsageError

if TYPE_CHECKING:
    from compat.subjects.subject import Subject
    from compat.worker.messages import Action

# This maps the side that moves to the side that does not.
STILL: "dict[str, Action]" = {"save": "load", "load": "save"}


@click.command()
@click.option("--remove", multiple=True, metavar="NAME", help="Delete the environments of a stack, or of `all`.")
@click.option("--build", multiple=True, metavar="STACK", help="Build a stack now, not on first use.")
def stacks(remove: tuple[str, ...], build: tuple[str, ...]) -> None:
    """List the stacks with their versions, and build or remove their environments."""
    from compat.model.files import cache_directory
    from compat.planning.config import read_config
    from compat.planning.request import build_stacks, chosen_stacks
    from compat.report.terminal import Progress, print_table
    from compat.stacks.environments import list_environments, remove_environments

    for label in remove_environments(remove):
        click.echo(f"Removed {label}")
    build_stacks(chosen_stacks(read_config(None), build)[0], Progress().say)
    if not (remove or build):
        print_table(("Stack", "Versions", "Built"), list_environments())
        click.echo(f"Environments are in {cache_directory()}. They share files with uv's cache: see `uv cache clean`.")


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
def lock(names: tuple[str, ...]) -> None:
    """Resolve stacks of matrix/stacks/stacks.toml as of their dates, and rewrite their locks."""
    from compat.model.files import write_text
    from compat.stacks.layers import companion_pins
    from compat.stacks.references import find_stacks
    from compat.stacks.uv import BrokenStackError, portable_pins

    for reference, found in find_stacks(names or ["all"]).items():
        for stack in found:
            if not (stack.lock and stack.companions_lock):
                raise UsageError(f"{reference} is not a dated stack of matrix/stacks/stacks.toml, so it has no lock")
            try:
                pins = portable_pins(stack, stack.pins)
                for file, lines in ((stack.lock, pins), (stack.companions_lock, companion_pins(stack, pins))):
                    write_text(file, "".join(f"{line}\n" for line in lines))
            except BrokenStackError as error:
                raise UsageError(f"stack {stack.label} does not resolve: {error}") from error
            click.echo(f"Locked {stack.label}")


@click.command()
@click.argument("reference", metavar="STACK")
@options.timeout
@click.option("--write", type=options.FILE, help="Also write the working requirements to this new file.")
def doctor(reference: str, timeout: float, write: Path | None) -> int:
    """Say whether a stack works, stage by stage. If it does not, print the nearest requirements that do.

    Only those requirements go to standard output. --timeout limits each stage from the import on.
    """
    from compat.model.files import write_text
    from compat.model.results import StackInfo
    from compat.planning.config import read_config
    from compat.planning.request import chosen_stacks
    from compat.report.terminal import Progress
    from compat.stacks.catalog import package_name
    from compat.workflows.doctor import STAGES, DateSearch, examine, pins_of

    say = Progress().say
    [[stack, *others]] = chosen_stacks(read_config(None), [reference])
    if others:
        raise UsageError(f"{reference} stands for several stacks; give one")
    if write and write.exists():
        raise UsageError(f"{write} exists; --write makes a new file")
    found = examine(stack, timeout)
    if found.versions:
        say(f"{stack.label}: {StackInfo(python=found.python, packages=found.versions).summary}")
    for stage in STAGES:
        if stage == found.failed:
            say(f"{stage:8} FAILED: {found.error}")
            break
        say(f"{stage:8} {'does not apply' if stage in found.skipped else 'ok'}")
    if not found.failed:
        return 0
    say("Searching by date for versions that keep the pins and work")
    remedy = DateSearch(stack.python or found.python, timeout, say).remedy(pins_of(stack, found.versions))
    if not remedy:
        say("No working set was found, with these pins or with fewer. Another Python may have one: try STACK@3.11")
        return 1
    click.echo("# These install, import, save and load." + (" Your pins cannot work together:" if remedy.moved else ""))
    for pin in remedy.moved:
        click.echo(f"# move {pin} to {package_name(pin)}=={remedy.examination.versions[package_name(pin)]}")
    click.echo(remedy.requirements, nl=False)
    if write:
        write_text(write, remedy.requirements)
    return 1


@click.command()
@click.argument("references", metavar="[STACK]...", nargs=-1)
@options.timeout
@click.option(
    "--out", type=options.FILE, default="drift.json", show_default=True, help="The file for `report --drift`."
)
@click.option("--results", type=options.FOLDER, help="Take the pairs from this folder's sweep, not the published one.")
def drift(references: tuple[str, ...], timeout: float, out: Path, results: Path | None) -> None:
    """Say which Orbax of these named stacks works with which JAX, and try each with its other dependencies floating."""
    from compat.answers.answerer import answerer_in
    from compat.model.files import PUBLISHED
    from compat.model.results import Results, write_results
    from compat.report.ownership import check_json
    from compat.report.terminal import Progress, print_table
    from compat.stacks.references import find_stacks
    from compat.workflows.assembly import describe_run
    from compat.workflows.drift import drift_in_store, drift_stacks, measure_drift

    stacks = [stack for found in find_stacks(references or ["jax"]).values() for stack in found]
    if loose := [stack.label for stack in stacks if not stack.lock]:
        raise UsageError(f"{loose[0]} is not a dated, named stack; `doctor` takes any stack")
    check_json(out, Results)
    planned = drift_stacks(stacks)
    known = drift_in_store(planned, answerer_in(results or PUBLISHED))
    rest = {row: stack for row, stack in planned.items() if row not in known}
    rows = list(known.values())
    for row in Progress().track("Trying versions", measure_drift(rest, timeout), len(rest)):
        rows.append(row)
        write_results(out, Results(run=describe_run(), stacks={}, results=(), drift=tuple(rows)))
    table = ((row.row, row.column, f"{row.stage or '-'} {row.detail[:100]}") for row in rows)
    print_table(("Orbax or stack", "With", "Fails at"), table)


@click.command()
@click.argument("package")
@click.argument("good")
@click.argument("bad")
@click.option("--scenario", type=options.FILE, help="The save and load to try at each release.")
@click.option("--finding", metavar="ID|FOLDER", help="In its place: a known finding, or a folder under findings/.")
@click.option("--move", type=click.Choice(["save", "load", "both"]), default="both", show_default=True)
@click.option("--fixed", metavar="STACK", help="The side that does not move.  [default: the GOOD release]")
@click.option("--python", default="3.11", show_default=True, help="The Python of every release.")
@click.option("--with", "extras", multiple=True, metavar="PACKAGE", help="Add a requirement or a local project.")
@options.side_options("save")
@options.side_options("load")
@options.timeout
def bisect(
    package: str,
    good: str,
    bad: str,
    move: str,
    fixed: str | None,
    python: str,
    extras: tuple[str, ...],
    timeout: float,
    **asked: Any,
) -> int:
    """Name the first release of PACKAGE, between GOOD and BAD, at which a failure comes or goes.

    The other packages of its day move with it, so the line above the last says which package is responsible.
    """
    from compat.report.releases import describe_packages
    from compat.report.terminal import Progress
    from compat.workflows.bisect import Bisection

    subject = _subject(**asked)
    if fixed and move == "both":
        raise UsageError("--fixed needs --move save or --move load")
    bisection = Bisection(package, subject, python, extras, timeout, click.echo, Progress().say)
    found = bisection.search(good, bad, STILL.get(move), fixed, asked["finding"])
    if not found:
        click.echo(f"no change: {package} {good} and {bad} give the same verdict and symptoms")
        return 1
    change, packages = found
    if skipped := ", ".join(str(each.version) for each in change.skipped):
        click.echo(f"It may have changed earlier, in the skipped {skipped}")
    click.echo(f"responsible: {describe_packages(packages)}")
    click.echo(f"first changed: {package} {change.after.version}")
    return 0


def _subject(scenario: Path | None, finding: str | None, **asked: Any) -> "Subject":
    from compat.planning.config import ScenarioEntry
    from compat.workflows.bisect import finding_subject

    if bool(scenario) == bool(finding):
        raise UsageError("give either --scenario FILE or --finding ID")
    if finding:
        return finding_subject(finding)
    given = {name: asked[name] for name in ("save_on", "load_on") if asked[name]}
    entry = ScenarioEntry(file=str(scenario), save_params=asked["save_param"], load_params=asked["load_param"], **given)
    first, *others = entry.runs()
    if others:
        raise UsageError("bisect takes one topology for each side")
    return first
