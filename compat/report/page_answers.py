"""Every answer that the page can give, worked out beforehand. The page only looks them up."""

import json
from collections.abc import Hashable
from typing import Any

from compat.answers.answer import STORED, best_first, part_words
from compat.answers.answerer import workloads_between
from compat.answers.sides import Side, moves_between
from compat.model.runtimes import RUNTIMES
from compat.model.sweep import Family, Table
from compat.report.drawn import Report
from compat.report.numbering import Numbering
from compat.report.sentences import basis_sentence, measured_with, sentence
from compat.report.words import stack_title
from compat.subjects.training.catalog import catalog

FAMILIES = [(save, load) for save in RUNTIMES for load in RUNTIMES]


def answer_data(report: Report) -> dict[str, Any]:
    told, values = Numbering(), Numbering()
    workloads = [_workload(report, name, told) for name in report.workloads]
    rank = {answer: n for n, answer in enumerate(best_first(answer for answer, _, _ in told))}
    answers = [
        {
            "word": answer.word,
            "parts": answer.parts_with_risks,
            "absent": answer.is_absent,
            "rank": rank[answer],
            "sentence": sentence(answer),
            "measuredOn": answer.measured_on,
            "basis": [basis_sentence(answer, basis, frameworks) for basis in ("here", "class")],
            "findings": answer.findings,
            "edges": edges,
        }
        for answer, edges, frameworks in told
    ]
    return {
        "workloads": workloads,
        # Thousands of answers are made of a few hundred values, so each field is a position in `answerValues`.
        "answers": [[values[json.dumps(value)] for value in answer.values()] for answer in answers],
        "answerFields": list(answers[0]) if answers else [],
        "answerValues": list(map(json.loads, values)),
        "sides": [_side(side) for side in report.answerer.sides],
        "measuredWith": measured_with(),
        "moves": catalog().moves,
        "usualMove": report.move,
        "sweep": [_ranges(report, name, family) for name, family in report.sweep.families.items()],
    }


def _workload(report: Report, name: str, told: Numbering) -> dict[str, Any]:
    """Releases that get the same answers share a row and a column of its table."""
    answerer, likenesses = report.answerer, Numbering()
    families = [family for family in FAMILIES if name in workloads_between(*family)]
    frameworks = {framework for family in families for framework in family}
    keys: list[Hashable] = [s.framework in frameworks and answerer.likeness(name, s) for s in answerer.sides]
    rows = [likenesses[key] for key in keys]
    standing = [answerer.sides[rows.index(row)] for row in range(len(likenesses))]

    def entry(save: Side, load: Side) -> list[int]:
        """For each move."""
        family = save.framework, load.framework
        answers = (answerer.answer(name, save, load, move) for move in moves_between(save, load) if family in families)
        return [told[a, tuple(answerer.edge_cases(a, save, load)), family] for a in answers]

    described = catalog().workloads[name]
    return {
        "name": name,
        "title": described.title,
        "libraries": described.libraries,
        "measuredWith": measured_with(name),
        "families": ["-".join(family) for family in families],
        "rows": rows,
        "table": [[entry(save, load) for load in standing] for save in standing],
    }


def _side(side: Side) -> dict[str, Any]:
    runtime = RUNTIMES[side.framework]
    libraries = [name for workload in catalog().workloads.values() for name in workload.libraries]
    names = dict.fromkeys([runtime.lead_package, *runtime.main_packages, *libraries])
    return {
        "reference": side.reference,
        "title": side.title if side.unlike_release else stack_title(side.reference, side.versions),
        "framework": side.framework,
        "versions": {name: version for name in names if (version := side.version_of(name))},
    }


def _ranges(report: Report, package: str, family: Family) -> dict[str, Any]:
    """The sweep took no step after a load, so its picture shows only whether the stored state comes back."""
    runtime = next(each for each in RUNTIMES.values() if each.lead_package == package)
    positions = {release.version: n for n, release in enumerate(family.releases)}
    references = {side.title: side.reference for side in report.answerer.sides}

    def span(first: str, last: str) -> list[str | int]:
        return [first, last, positions[last] - positions[first] + 1, references[f"{runtime.lead_title} {last}"]]

    def stored_state(cell: int) -> str:
        words = part_words(family.answers[cell].parts, STORED).values()
        return "no" if "no" in words else "unknown" if "unknown" in words else "loads"

    def picture(table: Table) -> dict[str, Any]:
        return {
            "workload": table.workload,
            "rows": [span(*each) for each in table.rows],
            "columns": [span(*each) for each in table.columns],
            "cells": [list(map(stored_state, row)) for row in table.cells],
        }

    tables = [table for table in family.tables if table.move == "same" and table.workload in report.workloads]
    return {"title": runtime.lead_title, "releases": len(family.releases), "pictures": list(map(picture, tables))}
