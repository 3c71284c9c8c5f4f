"""Bring what an earlier version stored into today's shape, before it is validated."""

from typing import Any


def migrate_results(data: dict[str, Any]) -> dict[str, Any]:
    """Before the first release, schema 1 held one text in `shows`, and knew a workaround's try by its name."""
    for finding in _objects(data.get("findings")):
        for example in _objects([finding.get("example")]):
            if isinstance(example.get("shows"), str):
                example["shows"] = [example["shows"]] if example["shows"] else []
    for result in _objects(data.get("results")):
        is_try = result.get("kind") == "scenario" and str(result.get("case")).startswith("workaround-")
        result.setdefault("workaround", is_try and not result.get("findings"))
    return data


def _objects(items: object) -> list[dict[str, Any]]:
    """Anything of another shape is left for the validation to name."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
