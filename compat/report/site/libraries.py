"""Describe each library for its page: what was swept of it, and what does not work beside it."""

from typing import Any

from compat.model.libraries import libraries
from compat.model.measurements import Batch
from compat.report.contents import Report
from compat.report.releases import misfit_sentences
from compat.report.words import brief_error


def sweeps_by_library(report: Report) -> dict[str, list[dict[str, Any]]]:
    sweeps = report.measurements.sweeps.values()
    return {name: [_sweep(each) for each in sweeps if each.library == name] for name in libraries()}


def _sweep(sweep: Batch) -> dict[str, Any]:
    first, last = sweep.releases[0].version, sweep.releases[-1].version
    return {
        "framework": sweep.framework,
        "extent": f"{len(sweep.releases)} releases, from {first} to {last}, measured on {sweep.date[:10]}.",
        "broken": [[each.version, brief_error(each.broken)] for each in sweep.releases if each.broken],
        "misfits": [[what, f"{then}. {brief_error(error)}"] for what, then, error in misfit_sentences(sweep)],
    }
