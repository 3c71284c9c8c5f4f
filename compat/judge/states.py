"""Compare the whole state that two launches recorded at one step, leaf by leaf and rank by rank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compat.judge.arrays import Tolerance
from compat.judge.records import nodes, scalar_value, show
from compat.judge.traces import Trace, When
from compat.judge.trees import ComparisonRules, compare
from compat.worker.records import Record
from compat.worker.watching.trace import Role


@dataclass(frozen=True)
class StateDifference:
    """This says how the leaves of one role differ on one rank."""

    rank: int
    total: int
    differing: Mapping[str, str]  # it says how each differs
    missing: Sequence[str]

    def describe(self, what: str) -> str:
        facts = []
        if self.differing:
            name, how = next(iter(self.differing.items()))
            verb = "differs" if len(self.differing) == 1 else "differ"
            facts.append(f"{len(self.differing):,} of {self.total:,} {what} {verb}: {name}{how}")
        if self.missing:
            facts.append(f"{len(self.missing):,} of {self.total:,} {what} are not there, such as {self.missing[0]}")
        return "; ".join(facts)


def state_difference(
    run: Trace,
    restart: Trace,
    moment: tuple[int, When],
    roles: Sequence[Role],
    splits_alike: bool,
    tolerance: Tolerance | None,
) -> StateDifference | None:
    """Return how the leaves of these roles differ on the first rank where they do."""
    step, when = moment
    roles = [role for role in roles if splits_alike or role != "partition"]
    rules = ComparisonRules({"*": tolerance} if tolerance else {}, across_frameworks=True)
    for rank in restart.ranks:
        got = restart.state(step, rank, when, *roles)
        # On another number of ranks, a leaf may lie on any of them.
        saved = run.state(step, rank, when, *roles) if splits_alike else _on_any_rank(run, moment, roles)
        held = set(got if splits_alike else _on_any_rank(restart, moment, roles))
        pairs = _pair(saved, got, held)
        differing = {name: how for name in pairs if (how := _difference(saved[name], got[pairs[name]], rules))}
        is_renamed = bool(held - saved.keys() - set(pairs.values()))
        must_be_there = when == "before" and "helper" not in roles and not is_renamed
        missing = [name for name in saved if name not in held and name not in pairs] if must_be_there else []
        if differing or missing:
            return StateDifference(rank, len(saved), differing, missing)
    return None


def why_unexamined(run: Trace, restart: Trace, step: int, roles: Sequence[Role], steps_differ: bool) -> str:
    """Return why some leaves of these roles could not be compared, or nothing if all were."""
    saved, got = (_on_any_rank(side, (step, "before"), roles) for side in (run, restart))
    pairs = _pair(saved, got, set(got))
    if unpaired := [name for name in saved if name not in pairs]:
        return f"the restart's state has another structure, with nothing in the place of {unpaired[0]}"
    # While the steps are the same, they vouch for what cannot be compared itself.
    if steps_differ and (opaque := [name for name, record in saved.items() if _is_opaque(record)]):
        return f"{opaque[0]} is {show(saved[opaque[0]])}, which cannot be compared"
    return "no weights were found among what a step is given" if "weights" in roles and not saved else ""


def _on_any_rank(trace: Trace, moment: tuple[int, When], roles: Sequence[Role]) -> dict[str, Record]:
    step, when = moment
    return {name: leaf for rank in trace.ranks[::-1] for name, leaf in trace.state(step, rank, when, *roles).items()}


def _pair(saved: Mapping[str, Record], got: Mapping[str, Record], held: set[str]) -> dict[str, str]:
    """Pair leaves by name. If a library renamed some, those that are left are paired in order, if their shapes fit."""
    pairs = {name: name for name in saved if name in got}
    old, new = [name for name in saved if name not in held], [name for name in got if name not in saved]
    if [_shape(saved[name]) for name in old] == [_shape(got[name]) for name in new]:
        pairs |= zip(old, new, strict=True)
    return pairs


def _shape(record: Record) -> list[int]:
    return record["shape"] if record["kind"] == "array" else []


def _is_opaque(record: Record) -> bool:
    return any(node["kind"] == "opaque" for _, node in nodes(record))


def _difference(saved: Record, got: Record, rules: ComparisonRules) -> str:
    """Return words that follow the leaf's name, or nothing if it is the same."""
    if saved == got or _is_opaque(saved):
        return ""
    if not any(symptom.verdict == "corrupt" for symptom in compare(saved, got, None, rules)):
        return ""
    if saved["kind"] == "value" and got["kind"] == "value":
        return f" is {show_number(str(scalar_value(got)))}, and was {show_number(str(scalar_value(saved)))}"
    return " has other values" if show(saved) == show(got) else f" is {show(got)}, and was {show(saved)}"


def show_number(text: str) -> str:
    try:
        return f"{float(text):.8g}"
    except ValueError:
        return text
