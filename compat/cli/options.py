"""Define the options that several commands share."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from compat.planning.config import Config

F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)
EXISTING = click.Path(path_type=Path, exists=True)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _to_topologies(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    from compat.model.topology import parse_topology

    try:
        return tuple(dict.fromkeys(map(parse_topology, texts)))
    except ValueError as error:
        raise click.BadParameter(str(error)) from error


def to_topology(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return None if text is None else _to_topologies(context, parameter, (text,))[0]


def _to_parameters(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (equals and name.isidentifier()):
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        try:
            value = json.loads(text)
        except ValueError:
            value = text
        found[name] = value if isinstance(value, (bool, int, float, str)) else text
    return found


def _to_shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N")
    return int(match[1]), int(match[2])


def to_seconds(_: click.Context, __: click.Parameter, value: float) -> float:
    if not (math.isfinite(value) and 0 < value <= 1e6):
        raise click.BadParameter("give a number of seconds above 0, and at most 1000000")
    return value


def config_of(asked: dict[str, Any]) -> "Config":
    """Read the project's config. --save and --load replace its stacks, and --with adds to its packages."""
    from compat.model.files import revise
    from compat.planning.config import read_config

    config = read_config(asked["config_file"])
    sides = {side: asked[side] for side in ("save", "load") if asked.get(side)}
    return revise(config, extras=(*config.extras, *asked["extras"]), **sides)


def stack_option(action: str) -> Callable[[F], F]:
    return click.option(f"--{action}", multiple=True, metavar="STACK", help=f"A stack that {action}s. May be repeated.")


def side_options(action: str) -> Callable[[F], F]:
    return together(
        click.option(
            f"--{action}-on", multiple=True, metavar="PxD", callback=_to_topologies, help=f"A topology to {action} on."
        ),
        click.option(
            f"--{action}-param",
            multiple=True,
            metavar="NAME=VALUE",
            callback=_to_parameters,
            help=f"A keyword argument for the scenario's {action}.",
        ),
    )


timeout = click.option(
    "--timeout", default=120.0, callback=to_seconds, metavar="SECONDS", show_default=True, help="For one save or load."
)
shard = click.option("--shard", metavar="I/N", callback=_to_shard, help="Run only this part of the whole.")
out = click.option("--out", type=FOLDER, default="reports/local", show_default=True, help="The report's folder.")
project = together(
    click.option("--with", "extras", multiple=True, metavar="PACKAGE", help="Add a requirement or a local project."),
    click.option("--config", "config_file", type=FILE, help="Instead of ./ckpt-compat.toml."),
)
loading = together(stack_option("load"), side_options("load"), project, out)
selection = together(
    stack_option("save"),
    stack_option("load"),
    side_options("save"),
    side_options("load"),
    click.option("--scenario", multiple=True, type=FILE, help="Run only this file's save and load. May be repeated."),
    click.option("--examples", type=click.IntRange(0, 100_000), help="Generated cases for each cell.  [default: 200]"),
    click.option("--examples-across", type=click.IntRange(0, 100_000), help="Generated cases between JAX and torch."),
    click.option("--setups", type=click.IntRange(0, 10_000), help="Generated training setups for each cell."),
    click.option("--pairs", is_flag=True, help="Only try every pair of hazards."),
    click.option("--workload", multiple=True, metavar="NAME", help="Only this workload. May be repeated."),
    click.option("--model", multiple=True, metavar="TYPE", help="Only this model_type of transformers, or `all`."),
    click.option("--seed", type=int, help="For generating cases.  [default: 0]"),
    click.option("--hazard", multiple=True, metavar="NAME", help="Only generated cases or setups with this hazard."),
    click.option(
        "--fault",
        multiple=True,
        type=click.Choice(["kill", "damage", "next-save", "full-disk"], case_sensitive=False),
        help="Kill a save at each of its file operations, or damage each file. May be repeated.",
    ),
    click.option("--points", type=click.IntRange(1, 100_000), help="The most to try of one fault.  [default: 200]"),
    click.option("--quick", is_flag=True, help="Only the cases, and Orbax's or torch's workloads on the same devices."),
    click.option("--no-scenarios", is_flag=True, help="Leave out the built-in scenarios, workloads and setups."),
    click.option("--no-known", is_flag=True, help="Search afresh: no stored cases, and no finding is expected."),
    project,
)


reading = together(
    click.option("--trust", is_flag=True, help="Let its pickles run any code."),
    click.option(
        "--timeout", type=click.FloatRange(0.001, 1e6), default=3600.0, metavar="SECONDS", help="For one load or save."
    ),
)
in_json = click.option("--json", "in_json", is_flag=True, help="Print JSON.")
verbose = click.option("--verbose", "-v", is_flag=True, help="Print all that was found, and not only the result.")
expect = click.option("--expect", multiple=True, type=FILE, help="Your own list of expected findings.")
