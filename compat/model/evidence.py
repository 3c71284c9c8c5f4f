"""The format of answers.json: the little of a run's results that answers rest on. docs/formats.md describes it."""

from collections import defaultdict
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from compat.model.files import Frozen, is_blank, read_json, revise
from compat.model.results import Results, StackInfo
from compat.model.setup import Move, Part
from compat.model.topology import Topology
from compat.model.verdicts import NOT_MEASURED, Verdict


class Measurement(Frozen):
    """What one workload came to in one move."""

    workload: str
    move: Move
    save_on: Topology
    load_on: Topology
    parts: dict[Part, Verdict]
    findings: tuple[str, ...] = Field(default=(), exclude_if=is_blank)
    detail: str = Field(default="", exclude_if=is_blank)  # why it could not be measured


class Evidence(Frozen):
    format: Literal[1] = 1
    started: str
    stacks: dict[str, StackInfo]
    measurements: tuple[Measurement, ...] = ()  # each distinct one once
    cells: dict[str, dict[str, tuple[int, ...]]] = Field(default_factory=dict)  # by save and load, their positions
    cured: dict[str, dict[str, tuple[str, ...]]] = Field(default_factory=dict)  # by finding and save, the loads
    titles: dict[str, str] = Field(default_factory=dict)  # of the findings that the measurements name

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        used = {position for row in self.cells.values() for cell in row.values() for position in cell}
        if not used <= set(range(len(self.measurements))):
            raise ValueError("a cell names a measurement that is not listed")
        return self

    def in_cell(self, save: str, load: str, workload: str) -> list[Measurement]:
        found = (self.measurements[position] for position in self.cells.get(save, {}).get(load, ()))
        return [each for each in found if each.workload == workload]


def evidence_of(results: Results) -> Evidence:
    distinct: dict[str, tuple[int, Measurement]] = {}
    cells: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for result in results.results:
        if result.workload and result.move and result.save and result.save_on:
            measurement = Measurement(
                workload=result.workload,
                move=result.move,
                save_on=result.save_on,
                load_on=result.load_on,
                # A run that was interrupted has not told the parts apart.
                parts=result.parts,
                findings=result.findings,
                detail=result.detail if result.verdict in NOT_MEASURED else "",
            )
            position, _ = distinct.setdefault(measurement.model_dump_json(), (len(distinct), measurement))
            cells[result.save][result.load].append(position)
    cured: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for finding in results.findings:
        for place in (place for place in finding.occurrences if place.workaround == "pass"):
            cured[finding.id][place.save].append(place.load)
    named = {name for _, each in distinct.values() for name in each.findings}
    return Evidence.model_validate(
        {
            "started": results.run.started,
            "stacks": {label: revise(info, used=(), notes=()) for label, info in results.stacks.items()},
            "measurements": [each for _, each in distinct.values()],
            "cells": cells,
            "cured": cured,
            "titles": {finding.id: finding.title for finding in results.findings if finding.id in named},
        }
    )


def read_evidence(path: Path) -> Evidence:
    return read_json(path, Evidence)
