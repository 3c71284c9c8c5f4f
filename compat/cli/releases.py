"""The command that sweeps every release."""

from pathlib import Path

import click

from compat.cli import options


@click.command()
@click.argument("requirements", metavar="[PACKAGE[RANGE]]...", nargs=-1)
@options.out
@options.timeout
@options.shard
@click.option(
    "--disk",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=12.0,
    show_default=True,
    metavar="GB",
    help="What it may use beyond one environment.",
)
@click.option("--no-findings", is_flag=True, help="Only the workloads: leave out the known findings' ranges.")
def releases(
    requirements: tuple[str, ...], out: Path, timeout: float, shard: tuple[int, int], disk: float, no_findings: bool
) -> int:
    """Load what every release saved with every release, and write releases.json and releases.md.

    It takes all of orbax-checkpoint and torch, or a part such as 'torch>=2.8'. What was measured before is kept in the
    cache and not run again, so a sweep that was stopped goes on where it was.
    """
    from compat.model.locations import cache_directory
    from compat.report.progress import Progress
    from compat.report.releases import check_folder, publish_family
    from compat.report.words import printable
    from compat.workflows.sweep.flow import Sweeper, chosen_releases

    chosen, folder, status = chosen_releases(requirements), cache_directory() / "sweep", 0
    check_folder(out)
    for swept in Sweeper(folder, disk * 1e9, shard, not no_findings, timeout, Progress().say).run(chosen):
        click.echo(f"{swept.package}: {swept.saves} saves and {swept.loads} loads had to run")
        unlisted: list[str] = []
        if swept.family:
            publish_family(out, swept.package, swept.family)
            unlisted = sorted({fault for answer in swept.family.answers for fault in answer.unlisted})
        for line in (
            *(f"UNEXPECTED: {fault}" for fault in unlisted),
            *(f"harness-error: {f}" for f in swept.lost[:10]),
        ):
            click.echo(printable(f"  {line}"))
        status = max(status, 3 if swept.lost else 1 if unlisted else 0)
    if shard[1] == 1:
        click.echo(f"Report: {out / 'releases.md'}")
    else:
        click.echo(f"Copy each shard's {folder / 'archive'} into one cache, and sweep there without --shard")
    return status
