"""The command that answers from what is already measured."""

import json
from pathlib import Path

import click

from compat.cli import options


@click.command()
@click.option("--save", metavar="STACK", required=True, help="The versions that saved.")
@click.option("--load", metavar="STACK", required=True, help="The versions that are to resume.")
@click.option("--save-on", metavar="PxD", help="Where it was saved. A bare number counts devices or ranks.")
@click.option("--load-on", metavar="PxD", help="Where it is to resume.  [default: where it was saved]")
@click.option("--workload", multiple=True, metavar="NAME", help="Only this way to checkpoint. May be repeated.")
@click.option("--edge-cases", is_flag=True, help="List the findings that need something unusual, too.")
@click.option("--results", type=options.FOLDER, help="Answer from the folder of your own run, not the published one.")
@click.option("--json", "in_json", is_flag=True, help="Print JSON.")
def ask(
    save: str,
    load: str,
    save_on: str | None,
    load_on: str | None,
    workload: tuple[str, ...],
    edge_cases: bool,
    results: Path | None,
    in_json: bool,
) -> int:
    """Can I resume? Say yes, with care, no or unknown for each way to checkpoint, and what to do about it.

    It builds nothing and uses no network. The status is 1 if any answer is no, if all are unknown, or if the change
    affects a package of yours that no measurement covers.
    """
    from compat.answers.answerer import answerer_in
    from compat.answers.question import answers_to, questions
    from compat.model.files import PUBLISHED
    from compat.planning.config import read_config
    from compat.report.asked import as_json, as_lines, status_of
    from compat.report.words import printable

    answerer = answerer_in(results or PUBLISHED)
    asked = questions(answerer, (save, load), (save_on, load_on), read_config(None).own_stacks)
    answers = answers_to(answerer, asked, workload)
    if in_json:
        click.echo(json.dumps(as_json(answerer, answers), indent=1))
    else:
        click.echo(printable("\n".join(as_lines(answerer, answers, edge_cases))))
    return status_of(answers)
