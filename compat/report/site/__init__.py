"""Draw the pages of a report, as one file or as a site whose first page loads the other parts when it needs them."""

import base64
import hashlib
import json
from dataclasses import asdict
from typing import Any

from compat.model.files import MATRIX, id_of
from compat.model.results import Results
from compat.report.contents import Report
from compat.report.fault_table import COLUMNS, fault_rows
from compat.report.site.answers import AnswerTables
from compat.report.site.features import feature_table, guard_tables
from compat.report.site.findings import finding_parts
from compat.report.site.libraries import sweeps_by_library
from compat.report.site.overview import overview
from compat.report.site.results import single_results
from compat.report.templates import PAGE, template
from compat.report.trainer_table import HEADINGS, trainer_row
from compat.subjects.workloads import SEALING_CODE, catalog

PARTS = "data"  # the folder of a site's parts
SCRIPTS: tuple[str, ...] = ("elements", "data", "address", "lookup", "sides", "lockfile", "answer", "reach")
SCRIPTS += ("question", "search", "findings", "finding", "grid", "cell", "releases", "workloads", "libraries")
SCRIPTS += ("models", "faults", "trainers", "features", "about", "start")


def one_file(report: Report) -> str:
    first, parts = _collect(report)
    return _index(first, parts)


def site_files(report: Report) -> dict[str, str]:
    """A part is a script, since a page that was opened as a file may load those and nothing else."""
    first, parts = _collect(report)
    scripts = {name: f"receive({json.dumps(name)}, JSON.parse({_quote(text)}));\n" for name, text in parts.items()}
    addresses = {name: f"{PARTS}/{name}.js?{id_of(text)}" for name, text in scripts.items()}
    files = {f"{PARTS}/{name}.js": text for name, text in scripts.items()}
    return files | {"index.html": _index(first | {"addresses": addresses}, {})}


def _collect(report: Report) -> tuple[dict[str, Any], dict[str, str]]:
    """Return what the first page needs, and each other part as JSON."""
    results = report.results
    headlines, parts = finding_parts(report)
    parts |= {f"answers-{name}": AnswerTables(report, name).data() for name in report.workloads}
    parts["results"] = single_results(report)
    parts["tables"] = {
        "features": feature_table(results),
        "guards": guard_tables(results),
        "drift": [row.model_dump() for row in results.drift],
        "sweeps": sweeps_by_library(report),
        "faults": _faults(results),
        "trainers": [asdict(trainer_row(each)) for each in results.trainers],
        "trainerHeadings": HEADINGS,
    }
    return overview(report) | {"findings": headlines}, {name: _as_json(part) for name, part in parts.items()}


def _faults(results: Results) -> dict[str, Any]:
    fitted = {
        each.workload: MATRIX / "workloads" / each.workload / each.sealing
        for each in catalog().faults.values()
        if each.sealing
    }
    files = {name: [path.name, path.read_text(encoding="utf-8")] for name, path in {"": SEALING_CODE, **fitted}.items()}
    return {"rows": list(map(asdict, fault_rows(results))), "columns": COLUMNS, "sealing": files}


def _as_json(value: object) -> str:
    # Escape "<", so that no text in the results can close the script element that holds them.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c")


def _quote(text: str) -> str:
    """Return JSON as a string of JavaScript, without doubling the size of its many double quotes."""
    return "'{}'".format(text.replace("\\", "\\\\").replace("'", "\\'"))


def _index(first: dict[str, Any], parts: dict[str, str]) -> str:
    script = "\n".join((PAGE / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS)
    return template("index.html").render(
        parts={"first": _as_json(first), **parts},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        is_site=not parts,
        style=(PAGE / "style.css").read_text(encoding="utf-8"),
    )
