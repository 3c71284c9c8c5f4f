"""Define the commands for the store of measurements: `ask` reads it, and `releases` adds sweeps to it."""

import json
from pathlib import Path

import click

from compat.cli import options


@click.command()
@click.option("--save", metavar="STACK", required=True, help="The versions that saved.")
@click.option("--load", metavar="STACK", required=True, help="The versions that are to resume.")
@click.option("--save-on", metavar="PxD", help="Where it was saved. A bare number counts devices or ranks.")
@click.option("--load-on", metavar="PxD", help="Where it is to resume.  [default: where it was saved]")
@click.option("--workload", multiple=True, metavar="NAME", help="Only this workload. May be repeated.")
@click.option("--model", metavar="TYPE|config.json|FOLDER", help="Answer for this model of transformers.")
@click.option("--edge-cases", is_flag=True, help="List the findings that need something unusual, too.")
@click.option("--results", type=options.FOLDER, help="Answer from the folder of your own run, not the published one.")
@click.option("--json", "in_json", is_flag=True, help="Print JSON.")
def ask(
    save: str,
    load: str,
    save_on: str | None,
    load_on: str | None,
    workload: tuple[str, ...],
    model: str | None,
    edge_cases: bool,
    results: Path | None,
    in_json: bool,
) -> int:
    """Can I resume? Say yes, with care, no or unknown for each workload, and what to do about it.

    It builds nothing and uses no network. The status is 1 if any answer is no, if all are unknown, or if the change
    affects a package of yours that no measurement covers.
    """
    from compat.answers.answerer import answerer_in
    from compat.answers.question import parse_questions
    from compat.model.architectures import read_model
    from compat.model.files import PUBLISHED
    from compat.planning.config import read_config
    from compat.report.ask import as_json, as_lines, status_of
    from compat.report.words import printable

    answerer = answerer_in(results or PUBLISHED)
    questions = parse_questions((save, load), (save_on, load_on), answerer.sides, read_config(None).own_stacks)
    architecture = None if model is None else read_model(model)
    answers = answerer.answer_all(questions, workload, architecture)
    if architecture and (similar := answerer.similar_models(architecture)):
        click.echo(f"No measured stack registers {architecture.type}. Similar types: {', '.join(similar)}", err=True)
    if in_json:
        click.echo(json.dumps(as_json(answerer, answers), indent=1))
    else:
        click.echo(printable("\n".join(as_lines(answerer, answers, edge_cases))))
    return status_of(answers)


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
    """Load what every release saved with every release, and write measurements.json and releases.md.

    It takes every library that has a swept workload, or a part such as 'torch>=2.8'. What was measured before is
    kept in the cache and not run again, so a sweep that was stopped goes on where it was.
    """
    from compat.model.files import cache_directory
    from compat.report.folder import RELEASES, RunFolder
    from compat.report.terminal import Progress
    from compat.report.words import printable
    from compat.workflows.sweep.flow import Sweeper, chosen_releases

    chosen, folder, status = chosen_releases(requirements), cache_directory() / "sweep", 0
    RunFolder(out).check_for_sweep()
    for swept in Sweeper(folder, disk * 1e9, shard, not no_findings, timeout, Progress().say).run(chosen):
        click.echo(f"{swept.library}: {swept.saves} saves and {swept.loads} loads had to run")
        if swept.batch:
            RunFolder(out).publish_sweep(swept.batch)
        for symptom in swept.unlisted:
            click.echo(printable(f"  UNEXPECTED: {symptom}"))
        for error in swept.harness_errors[:10]:
            click.echo(printable(f"  harness-error: {error}"))
        status = max(status, 3 if swept.harness_errors else 1 if swept.unlisted else 0)
    if shard[1] == 1:
        click.echo(f"Report: {out / RELEASES}")
    else:
        click.echo(f"Copy each shard's {folder / 'archive'} into one cache, and sweep there without --shard")
    return status
