"""Define the commands that work on stored results: `report`, `diff`, `reproduce` and `schema`."""

import json
from pathlib import Path

import click

from compat.cli import options


@click.command()
@click.argument("files", metavar="RESULTS...", nargs=-1, required=True, type=options.EXISTING)
@options.out
@click.option(
    "--previous", type=click.Path(path_type=Path), help="The run before, for changes and history. May be absent."
)
@click.option("--drift", type=options.FILE, help="The results of `ckpt-compat drift`, to show too. May be absent.")
@click.option("--faults", type=click.Path(path_type=Path), help="The results of a run with --fault. May be absent.")
@click.option(
    "--trainers", type=click.Path(path_type=Path), help="The results of `ckpt-compat trainers`. May be absent."
)
@click.option("--site", is_flag=True, help="Write a site whose first page is small, in place of one large file.")
def report(
    files: tuple[Path, ...],
    out: Path,
    previous: Path | None,
    drift: Path | None,
    faults: Path | None,
    trainers: Path | None,
    site: bool,
) -> None:
    """Draw the page, grid.svg, summary.md and junit.xml from stored results. Several shards of one plan are merged."""
    from compat.model.files import revise
    from compat.model.results import read_results
    from compat.report.combine import merge_shards, with_faults, with_history, with_trainers
    from compat.report.folder import RunFolder
    from compat.report.terminal import print_results

    results = merge_shards({str(file): read_results(file) for file in files})
    if faults and faults.exists():
        results = with_faults(results, read_results(faults))
    elif faults:
        click.echo(f"There is no {faults}, so the report lacks it.", err=True)
    if trainers and trainers.exists():
        results = with_trainers(results, read_results(trainers))
    elif trainers:
        click.echo(f"There is no {trainers}, so the report lacks it.", err=True)
    if previous and previous.exists():
        results = with_history(read_results(previous), results)
    elif previous:
        click.echo(f"There is no {previous}, so the history starts with this run.", err=True)
    if drift and drift.exists():
        results = revise(results, drift=read_results(drift).drift)
    elif drift:
        click.echo(f"There is no {drift}, so the report lacks it.", err=True)
    print_results(RunFolder(out).publish(results, as_site=site), out)


@click.command()
@click.argument("old", type=options.EXISTING)
@click.argument("new", type=options.EXISTING)
def diff(old: Path, new: Path) -> int:
    """Say what is new, fixed or flaky between two runs. The status is 1 if anything is new or worse."""
    from compat.model.results import read_results
    from compat.report.cells import describe_cells
    from compat.report.combine import changes_between
    from compat.report.trainer_table import trainers_not_compared
    from compat.report.words import printable

    before, after = read_results(old), read_results(new)
    found, order = changes_between(before, after), ["the file", *(after.stacks | before.stacks)]
    for change in found:
        where = f" ({describe_cells(change.cells, order)})" if change.cells else ""
        click.echo(printable(f"{change.change}: {change.title}{where}"))
    complete = set(after.cells) - set(after.unfinished)
    if missing := [cell for cell in before.cells if cell not in complete]:
        click.echo(printable(f"not compared, since the new run lacks them: {describe_cells(missing, order)}"))
    if lost := sum(result.verdict == "harness-error" for result in after.results):
        click.echo(f"not compared, since they ended in harness-error: {lost} of the new run's results")
    if unanswered := trainers_not_compared(before.trainers, after.trainers):
        click.echo(printable(f"not compared, since the new run has no answer for them: {', '.join(unanswered)}"))
    regressions = sum(change.change == "new" for change in found)
    among = " among the results that could be compared" if missing or lost or unanswered else ""
    click.echo(f"{regressions or 'No'} regression{'' if regressions == 1 else 's'}{among}")
    return 1 if regressions else 0


@click.command()
@click.argument("results_file", metavar="RESULTS", type=options.EXISTING)
@click.argument("names", metavar="[FINDING]...", nargs=-1)
@click.option("--stack", "own", multiple=True, metavar="STACK", help="A stack of the run that was given as a path.")
@click.option("--downloads", is_flag=True, help="Run each as the page hands it out: uv makes its environments.")
def reproduce(results_file: Path, names: tuple[str, ...], own: tuple[str, ...], downloads: bool) -> int:
    """Run the standalone scripts of findings, and say whether each shows its finding.

    The scripts are code, so give only RESULTS that you trust.
    """
    from compat.report.terminal import Progress
    from compat.workflows.reproduce import reproduce_findings

    reproduced = []
    for name, shown, output in reproduce_findings(results_file, names, own, downloads, Progress().say):
        reproduced.append(shown)
        click.echo(f"{'reproduced' if shown else 'NOT REPRODUCED'}: {name}")
        if names or not shown:
            click.echo(output[-3000:])
    click.echo(f"{sum(reproduced)} of {len(reproduced)} scripts reproduce their finding")
    return 0 if all(reproduced) else 1


@click.command()
def schema() -> None:
    """Print the JSON Schema of results.json."""
    from compat.model.results import json_schema

    click.echo(json.dumps(json_schema(), indent=1))
