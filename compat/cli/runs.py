"""Define the commands that run scenarios and the grid: `run`, `plan`, `keep` and `verify`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compat.cli import options
from compat.model.errors import UsageError
from compat.model.secrets import conceal
from compat.model.verdicts import FAILURES

if TYPE_CHECKING:
    from compat.findings.expectations import Expectation
    from compat.planning.config import Config
    from compat.planning.request import Prepared, Say
    from compat.planning.selection import Selection


def _to_verdicts(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name.strip().lower() for text in texts for name in text.split(","))
    if unknown := [name for name in names if name not in FAILURES]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(FAILURES)}")
    return names or FAILURES


@click.command()
@options.selection
@options.timeout
@options.out
@options.expect
@click.option(
    "--fail-on", multiple=True, metavar="VERDICT,...", callback=_to_verdicts, help="The verdicts that give status 1."
)
@click.option("--plan", "plan_file", type=options.FILE, help="Run this plan.json again, exactly.")
@options.shard
@click.option("--resume", is_flag=True, help="Finish the run that was stopped in the --out folder.")
@click.option("--no-explain", is_flag=True, help="Skip shrinking, controls and workarounds.")
@click.option("--jobs", type=click.IntRange(1, 256), help="Saves and loads at once.  [default: twice the cores]")
def run(
    timeout: float,
    out: Path,
    expect: tuple[Path, ...],
    fail_on: tuple[str, ...],
    plan_file: Path | None,
    shard: tuple[int, int],
    resume: bool,
    no_explain: bool,
    jobs: int | None,
    **asked: Any,
) -> int:
    """Save with each saving stack, load with each loading stack, and write the report.

    A side that is left out means every named stack of the other side's framework.
    """
    from compat.model.results import exit_status
    from compat.planning.plan import read_plan, shard_cells
    from compat.planning.request import plan_for
    from compat.report.folder import RunFolder
    from compat.report.terminal import Progress, print_results
    from compat.workflows.grid import Settings, run_plan

    progress, folder = Progress(), RunFolder(out)
    config, selection = _request(asked)
    expectations = _expectations(expect, config, progress.say)
    # A plan stores no password, so a --with that holds one may be given again beside --plan.
    fixed = asked | {"config_file": None, "extras": [extra for extra in asked["extras"] if conceal(extra) == extra]}
    if plan_file and any(value or (value == 0 and value is not False) for value in fixed.values()):
        raise UsageError("--plan fixes the stacks, topologies, cases and scenarios; leave those options out")
    folder.check()
    prepared: Prepared = {}
    if resume:
        plan, shard = folder.stopped_run()
    elif plan_file:
        plan = read_plan(plan_file)
    else:
        plan, prepared = plan_for(config, selection, progress.say)
    cells = shard_cells(plan, *shard)
    with folder.running(plan, shard, resume) as journal_file:
        settings = Settings(timeout, jobs, expectations, not no_explain)
        results = run_plan(plan, cells, prepared, journal_file, settings, progress)
        report = folder.publish(results)
    print_results(report, out)
    if cells and not results.run.finished:
        progress.say("Interrupted. The results so far are kept, and --resume finishes the run.")
        return 130
    return exit_status(results, fail_on) if cells else 0


@click.command()
@options.selection
@click.option("--out", type=options.FILE, default="plan.json", show_default=True, help="The file to write.")
@click.option(
    "--stacks-per-shard", type=click.IntRange(2), default=6, show_default=True, help="For the list of shards."
)
def plan(out: Path, stacks_per_shard: int, **asked: Any) -> None:
    """Write a plan for `run --plan`, and print its shards as a JSON list."""
    from compat.model.files import write_text
    from compat.planning.plan import Plan, shard_names
    from compat.planning.request import plan_for
    from compat.report.ownership import check_json
    from compat.report.terminal import Progress

    check_json(out, Plan)
    made, _ = plan_for(*_request(asked), Progress().say)
    write_text(out, made.model_dump_json())
    click.echo(json.dumps(shard_names(made, stacks_per_shard)))


@click.command()
@click.argument("folder", type=options.FOLDER)
@click.option(
    "--scenario", type=options.FILE, required=True, help="The file whose `save` runs, or with --from its `load`."
)
@click.option("--from", "existing", metavar="CHECKPOINT", help="Keep this checkpoint, and what `load` returns for it.")
@click.option(
    "--save", metavar="STACK", help="The stack that saves, or with --from loads.  [default: this interpreter]"
)
@options.side_options("save")
@options.project
@options.timeout
def keep(folder: Path, scenario: Path, existing: str | None, save: str | None, timeout: float, **asked: Any) -> int:
    """Run a scenario's save, and keep its checkpoint and expected values in a new FOLDER, for `verify`."""
    from compat.checkpoints.remote import open_checkpoint
    from compat.planning.config import ScenarioEntry
    from compat.report.terminal import Progress
    from compat.report.words import printable
    from compat.workflows import keeping

    say, side = Progress().say, {"on": asked["save_on"] or ("1x1",), "params": asked["save_param"]}
    fields = {f"{action}_{name}": side[name] for action in ("save", "load")[: 1 + bool(existing)] for name in side}
    entry = ScenarioEntry.model_validate({"file": str(scenario), **fields})
    with open_checkpoint(existing, say) if existing is not None else contextlib.nullcontext() as found:
        if found:
            found.inventory(as_step=True).require_whole(any_format=True)
        path = found.path if found else None
        outcome = keeping.keep(folder, entry, options.config_of(asked), save or sys.executable, path, timeout, say)
    if outcome.verdict != "pass":
        click.echo(printable(f"{outcome.verdict}: {outcome.detail}"))
        return 1
    adopted = ". Its expected values are what load returns today, which nothing has checked" * bool(existing)
    click.echo(f"Kept in {folder}{adopted}")
    return 0


@click.command()
@click.argument("folder", type=options.EXISTING)
@click.option("--scenario", type=options.FILE, required=True, help="The file whose `load` runs.")
@options.loading
@options.expect
@options.timeout
@options.verbose
def verify(
    folder: Path, scenario: Path, out: Path, expect: tuple[Path, ...], timeout: float, verbose: bool, **asked: Any
) -> int:
    """Load a kept checkpoint with today's code, and compare it with the values that were kept."""
    from compat.model.results import exit_status
    from compat.planning.config import ScenarioEntry
    from compat.report.folder import RunFolder
    from compat.report.terminal import Progress
    from compat.report.verify_report import verify_lines
    from compat.report.words import printable
    from compat.workflows import keeping

    RunFolder(out).check_beside(folder)
    config, say = options.config_of(asked), Progress().say
    entry = ScenarioEntry(file=str(scenario), load_on=asked["load_on"], load_params=asked["load_param"])
    results = keeping.verify(folder, entry, config, _expectations(expect, config, say), timeout, say)
    RunFolder(out).publish(results)
    click.echo(printable("\n".join([*verify_lines(results, verbose), f"Report: {out / 'index.html'}"])))
    return exit_status(results)


def _expectations(given: tuple[Path, ...], config: "Config", say: "Say") -> "list[Expectation]":
    from compat.findings.expectations import read_own_expectations

    return read_own_expectations((*given, *map(Path, config.expect)), lambda text: say(f"Warning: {text}"))


def _request(asked: dict[str, Any]) -> "tuple[Config, Selection]":
    """Options given on the command line replace those of the project's config."""
    from compat.model.architectures import read_model
    from compat.model.files import revise
    from compat.planning.config import ScenarioEntry
    from compat.planning.selection import EXAMPLES, Selection

    config = options.config_of(asked)
    given = {name: asked[name] for name in ("save_on", "load_on") if asked[name]}
    given |= {f"{name}s": asked[name] for name in ("save_param", "load_param") if asked[name]}
    entries = [ScenarioEntry(file=str(file)) for file in asked["scenario"]] or config.scenario
    if not entries and (asked["save_param"] or asked["load_param"]):
        raise UsageError("--save-param and --load-param need a --scenario")
    if entries and asked["hazard"]:
        raise UsageError("--hazard chooses among generated cases, and a run of your own scenarios has none")
    if entries and (asked["workload"] or asked["setups"] or asked["model"]):
        raise UsageError(
            "--model, --workload and --setups choose among the built-in trainers; your scenarios have none"
        )
    if asked["points"] and not asked["fault"]:
        raise UsageError("--points limits the points of a --fault")
    if asked["fault"] and any(asked[name] for name in ("hazard", "setups", "model", "examples", "examples_across")):
        raise UsageError("a run with --fault has no generated cases or setups; leave those options out")
    beside_pairs = (asked[name] for name in ("fault", "setups", "model", "save_on", "load_on", "no_scenarios"))
    if asked["pairs"] and (entries or any(beside_pairs)):
        raise UsageError("--pairs chooses its own setups and topologies; only --workload and --hazard narrow it")
    beside_quick = (asked[name] for name in ("fault", "setups", "model", "workload", "hazard", "pairs", "no_scenarios"))
    if asked["quick"] and (entries or any(beside_quick)):
        raise UsageError("--quick chooses its own cases and workloads; only --examples and the topologies narrow it")
    runs = [run for entry in entries for run in revise(entry, **given).runs(stepped=bool(asked["fault"]))]
    return config, Selection(
        seed=asked["seed"] or 0,
        examples=EXAMPLES if asked["examples"] is None else asked["examples"],
        examples_across=asked["examples_across"],
        save_on=asked["save_on"],
        load_on=asked["load_on"],
        hazards=asked["hazard"],
        workloads=asked["workload"],
        models=["*" if text == "all" else read_model(text).type for text in asked["model"]],
        setups=asked["setups"],
        pairs=asked["pairs"],
        scenarios=runs,
        quick=asked["quick"],
        built_in_scenarios=not asked["no_scenarios"],
        known=not asked["no_known"],
        faults=asked["fault"],
        points=asked["points"],
    )
