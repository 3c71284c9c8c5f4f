"""Bring what an earlier version stored into today's shape, before it is validated."""

from collections.abc import Iterable
from typing import Any

HEADING = ("workload", "move", "save_on", "load_on")
# By trainer, the hazards of plans of format 2 that are now members of a registry.
FORMER_HAZARDS = {
    "torch": {
        "momentum": "optimizer=SGD",
        "nadam": "optimizer=NAdam",
        "adagrad": "optimizer=Adagrad",
        "rmsprop": "optimizer=RMSprop",
        "adafactor": "optimizer=Adafactor",
        "warm-up": "schedule=LambdaLR",
        "one-cycle": "schedule=OneCycleLR",
        "sequential": "schedule=SequentialLR",
        "plateau": "schedule=ReduceLROnPlateau",
    },
    "linen": {
        "adafactor": "optimizer=adafactor",
        "rmsprop": "optimizer=rmsprop",
        "ema": "wrap=ema",
        "if-finite": "wrap=apply_if_finite",
    },
}


def migrate_hazards(trainer: str, hazards: Iterable[str]) -> tuple[str, ...]:
    return tuple(FORMER_HAZARDS.get(trainer, {}).get(name, name) for name in hazards)


def migrate_need(need: str) -> str:
    """Let an expectation that needs a former hazard apply to the member in its place too."""
    choices = need.split("|")
    renamed = (each for table in FORMER_HAZARDS.values() for each in table.items())
    members = [f"hazard:{new}" for old, new in renamed if f"hazard:{old}" in choices]
    return "|".join(dict.fromkeys([*choices, *members]))


def migrate_results(data: dict[str, Any]) -> dict[str, Any]:
    """Convert schema 1 from before the first release: `shows` was one text, and only a name marked a workaround."""
    for finding in _objects(data.get("findings")):
        for example in _objects([finding.get("example")]):
            if isinstance(example.get("shows"), str):
                example["shows"] = [example["shows"]] if example["shows"] else []
    for result in _objects(data.get("results")):
        is_try = result.get("kind") == "scenario" and str(result.get("case")).startswith("workaround-")
        result.setdefault("workaround", is_try and not result.get("findings"))
    return data


def _objects(items: object) -> list[dict[str, Any]]:
    """Return the objects in a list. Anything of another shape is left for the validation to name."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def migrate_measurements(data: dict[str, Any]) -> dict[str, Any]:
    """Convert an answers.json or a releases.json of format 1 into a measurements.json of format 1."""
    rest = dict(data)  # a field that is left over is refused by the validation
    try:
        if "families" in data:
            rest["batches"] = [_batch_of_family(*each) for each in sorted(rest.pop("families").items())]
        elif "started" in data:
            return {"format": rest.pop("format", 1), "batches": [_batch_of_answers(**rest)]}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"it is damaged, or not a file of ckpt-compat ({type(error).__name__}: {error})") from error
    return rest


def _batch_of_answers(started: str, stacks: dict[str, Any], **rest: Any) -> dict[str, Any]:
    """answers.json listed each distinct measurement once, and their positions by saving and loading stack."""
    labels, measurements = list(stacks), dict(enumerate(rest.pop("measurements", ())))
    tables: dict[tuple[str, ...], list[list[Any]]] = {}
    for save, row in rest.pop("cells", {}).items():
        for load, positions in row.items():
            for verdicts in (dict(measurements[position]) for position in positions):
                heading = tuple(map(verdicts.pop, HEADING))
                if heading not in tables:
                    tables[heading] = [[None] * len(labels) for _ in labels]
                tables[heading][labels.index(save)][labels.index(load)] = verdicts
    each = list(range(len(labels)))
    found = [
        _table(cells, rows=each, columns=each, **dict(zip(HEADING, key, strict=True))) for key, cells in tables.items()
    ]
    return {"date": started, "stacks": stacks, "tables": found, **rest}


def _batch_of_family(library: str, family: dict[str, Any]) -> dict[str, Any]:
    """releases.json knew only Orbax and torch. Its rows were ranges of versions, and its tables shared one list."""
    rest, stacks, tables = dict(family), {}, []
    releases, answers = [dict(release) for release in rest.pop("releases")], dict(enumerate(rest.pop("answers")))
    for release in releases:
        stacks[f"{library}=={release['version']}"] = {
            "python": release.pop("python"),
            "packages": {library: release["version"], **release.pop("packages", {})},
            "framework": "torch" if library == "torch" else "jax",
        }
    versions = [release["version"] for release in releases]
    for table in map(dict, rest.pop("tables")):
        starts = {axis: [versions.index(first) for first, _ in table.pop(axis)] for axis in ("rows", "columns")}
        tables.append(_table([[answers[cell] for cell in row] for row in table.pop("cells")], **table, **starts))
    renamed = {"date": rest.pop("finished"), "ranges": rest.pop("findings", {})}
    return {"library": library, "stacks": stacks, "releases": releases, "tables": tables, **renamed, **rest}


def _table(cells: list[list[Any]], **fields: Any) -> dict[str, Any]:
    distinct = list({repr(cell): cell for row in cells for cell in row if cell is not None}.values())
    numbers = [[None if cell is None else distinct.index(cell) for cell in row] for row in cells]
    return {**fields, "cells": numbers, "verdicts": distinct}
