"""The commands that ask about versions."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compat.cli import options
from compat.errors import UsageError

if TYPE_CHECKING:
    from compat.trials import Subject


@click.command()
@click.argument("reference", metavar="STACK")
@options.timeout
@click.option("--write", type=options.FILE, help="Also write the working requirements to this new file.")
def doctor(reference: str, timeout: float, write: Path | None) -> int:
    """Say whether a stack works, stage by stage. If it does not, print the nearest requirements that do.

    Only those requirements go to standard output. --timeout limits each stage from the import on.
    """
    from compat.config import read_config
    from compat.files import write_text
    from compat.progress import Progress
    from compat.request import chosen_stacks
    from compat.results import StackInfo
    from compat.stacks.catalog import package_name
    from compat.versions.examine import STAGES, examine
    from compat.versions.remedy import Search, pins_of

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
    remedy = Search(stack.python or found.python, timeout, say).remedy(pins_of(stack, found.versions))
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
def drift(references: tuple[str, ...], timeout: float, out: Path) -> None:
    """Try each Orbax of these named stacks with each JAX, and each stack with its other dependencies floating."""
    from compat.progress import Progress
    from compat.report.ownership import check_replaceable, is_results
    from compat.report.terminal import print_table
    from compat.results import Results, write_results
    from compat.run import describe_run
    from compat.stacks.catalog import find_stacks
    from compat.versions.drift import drift_stacks, measure_drift

    stacks = [stack for found in find_stacks(references or ["jax"]).values() for stack in found]
    if loose := [stack.label for stack in stacks if not stack.lock]:
        raise UsageError(f"{loose[0]} is not a dated, named stack; `doctor` takes any stack")
    check_replaceable(out, is_results)
    planned = drift_stacks(stacks)
    rows = []
    for row in Progress().track("Trying versions", measure_drift(planned, timeout), len(planned)):
        rows.append(row)
        write_results(out, Results(run=describe_run(), stacks={}, results=(), drift=tuple(rows)))
    print_table(
        ("Orbax or stack", "With", "Fails at"), ((r.row, r.column, f"{r.stage or '-'} {r.detail[:100]}") for r in rows)
    )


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
    """Name the first release of PACKAGE, between GOOD and BAD, at which a failure comes or goes."""
    from compat.config import read_config
    from compat.expected import read_expectations
    from compat.progress import Progress
    from compat.request import built, chosen_stacks
    from compat.stacks.catalog import with_extras
    from compat.stacks.environments import borrowed
    from compat.stacks.uv import BrokenStackError
    from compat.verdicts import Outcome
    from compat.versions import bisect as search
    from compat.versions.releases import Release, release_of

    subject, still = _subject(**asked), {"save": "load", "load": "save"}.get(move)
    if fixed and not still:
        raise UsageError("--fixed needs --move save or --move load")
    ordered = search.candidates(package, good, bad, click.echo)
    with contextlib.ExitStack() as held:
        sides = {}
        if still and fixed:
            sides[still] = built(chosen_stacks(read_config(None), [fixed])[0][:1], Progress())[0]
        elif still:
            stack = with_extras(search.release_stack(package, release_of(package, good), python), extras)
            try:
                sides[still] = held.enter_context(borrowed(stack))
            except BrokenStackError as error:
                raise UsageError(f"{package} {good} does not install: {error}") from error

        def outcome_of(release: Release) -> Outcome:
            stack = with_extras(search.release_stack(package, release, python), extras)
            outcome = search.outcome_in(stack, subject, sides, timeout)
            why = search.UNTRIED.get(outcome.verdict)
            shown = f"skipped, because {why}:" if why else outcome.verdict
            click.echo(f"{package} {release.version}, as of {release.day}: {shown} {outcome.detail[:140]}".rstrip())
            return outcome

        known = next((entry for entry in read_expectations() if entry.id == Path(asked["finding"] or "").name), None)
        change = search.first_change(ordered, release_of(package, bad), outcome_of, known)
    if not change:
        click.echo(f"no change: {package} {good} and {bad} give the same verdict and symptoms")
        return 1
    if change.skipped:
        click.echo(
            f"It may have changed earlier, in the skipped {', '.join(str(each.version) for each in change.skipped)}"
        )
    click.echo(f"first changed: {package} {change.after.version}")
    return 0


def _subject(scenario: Path | None, finding: str | None, **asked: Any) -> "Subject":
    from compat.config import ScenarioEntry
    from compat.expected import CaseFile, read_expectations, stored_cases
    from compat.files import read_json
    from compat.scenarios import built_in
    from compat.trials import features

    if bool(scenario) == bool(finding):
        raise UsageError("give either --scenario FILE or --finding ID")
    if scenario:
        given = {name: asked[name] for name in ("save_on", "load_on") if asked[name]}
        entry = ScenarioEntry(
            file=str(scenario), save_params=asked["save_param"], load_params=asked["load_param"], **given
        )
        first, *others = entry.runs()
        if others:
            raise UsageError("bisect takes one topology for each side")
        return first
    if (file := Path(str(finding)) / "case.json").is_file():
        return read_json(file, CaseFile).case
    if case := stored_cases().get(str(finding)):
        return case
    runs = [run for name, entry in built_in().scenarios.items() for run in entry.runs(name)]
    for known in read_expectations():
        if known.id == finding and (fitting := [run for run in runs if known.applies_to(features(run))]):
            return fitting[0]
    raise UsageError(
        f"{finding} is neither a known finding nor a folder with a case.json; for a scenario, use --scenario"
    )
