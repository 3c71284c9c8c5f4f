"""The two steps of a trial: save and keep the record, then load and judge."""

import itertools
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from compat.cases.model import Case, Step
from compat.cases.source import render
from compat.errors import UsageError
from compat.files import replace
from compat.judge.errors import failed
from compat.judge.ranks import check_saved, join_shards, judge
from compat.judge.trees import Rules
from compat.running.group import Reply
from compat.running.pool import GroupKey, Pool
from compat.running.scrub import scrub
from compat.scenarios import read_header
from compat.stacks.environments import Environment
from compat.trials import Subject, is_guard, topology
from compat.verdicts import Outcome, Verdict
from compat.worker.wire import Message

_serial = itertools.count()


@dataclass(frozen=True)
class Saved:
    """A checkpoint and the state that went into it, or else the failure to make one."""

    frameworks: tuple[str, ...]
    folder: Path
    states: list[Message] = field(default_factory=list)
    failure: Outcome | None = None
    note: str = ""

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def group_key(subject: Subject, step: Step, environment: Environment) -> GroupKey:
    setup = (subject.side(step).framework,) if isinstance(subject, Case) else read_header(subject.path).setup
    return GroupKey(environment, environment.frameworks if setup is None else setup, topology(subject, step))


def job_for(subject: Subject, step: Step) -> Message:
    if isinstance(subject, Case):
        side, source = subject.side(step), render(subject, step)
        details: Message = {
            "framework": side.framework,
            "format": side.format,
            "options": dict(side.options),
            "lacks": source.lacks,
        }
        return {"do": "case", "step": step, "source": source.text, "requires": source.requires, **details}
    requires = read_header(subject.path).requires[step]
    # A user's modules are imported in each rank, as they would be in a process of their own.
    details = {"requires": requires, "preload": requires if subject.built_in else ()}
    return {
        "do": "scenario",
        "step": step,
        "file": str(subject.path),
        "parameters": subject.parameters(step),
        **details,
    }


def save(pool: Pool, subject: Subject, environment: Environment) -> Saved:
    folder = _scratch(pool, subject) / str(next(_serial))
    reply = _run(pool, subject, "save", environment, folder)
    if reply.status != "ok":
        return Saved(_held(subject, "save", environment), folder, failure=_failure(reply, "save", subject, pool))
    states = [rank["state"] for rank in reply.ranks]
    join_shards(states)
    if not isinstance(subject, Case):
        try:
            check_saved(states)
        except UsageError as error:
            raise UsageError(f"scenario {subject.path.name}: {error}") from error
    return Saved(_held(subject, "save", environment), folder, states, note=reply.ranks[0]["note"])


def load(pool: Pool, subject: Subject, environment: Environment, saved: Saved, only_load: bool = False) -> Outcome:
    folder = _scratch(pool, subject) / str(next(_serial))
    try:
        in_place = only_load and isinstance(subject, Case)
        reply = _run(
            pool, subject, "load", environment, saved.folder if in_place else folder, saved.folder / "checkpoint"
        )
        outcome = (
            _judge(reply, subject, environment, saved)
            if reply.status == "ok"
            else _failure(reply, "load", subject, pool)
        )
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    if is_guard(subject) and outcome.verdict == "load-error":
        # The refusal is the good outcome only if the right target would have loaded.
        control = load(pool, replace(subject, guard=None), environment, saved, only_load)
        return control if control.verdict not in ("pass", "changed") else Outcome("load-error", outcome.detail)
    return outcome


def _scratch(pool: Pool, subject: Subject) -> Path:
    return pool.quick_scratch if isinstance(subject, Case) else pool.scratch


def _held(subject: Subject, step: Step, environment: Environment) -> tuple[str, ...]:
    return group_key(subject, step, environment).frameworks or environment.frameworks


def _run(
    pool: Pool, subject: Subject, step: Step, environment: Environment, folder: Path, copy_of: Path | None = None
) -> Reply:
    paths = {"directory": str(folder / "checkpoint"), "spill": str(folder / "spill")}
    return pool.run(group_key(subject, step, environment), job_for(subject, step) | paths, copy_of)


def _judge(reply: Reply, subject: Subject, environment: Environment, saved: Saved) -> Outcome:
    states = [rank["state"] for rank in reply.ranks]
    join_shards(states)
    if not saved.states:  # someone's own checkpoint, where loading is all that can be asked
        return Outcome("pass")
    held = _held(subject, "load", environment)
    across = bool(held and saved.frameworks) and set(held).isdisjoint(saved.frameworks)
    rules = Rules(reply.ranks[0].get("tolerance", {}), across_frameworks=across)
    try:
        outcome = judge(saved.states, states, [rank.get("requested") for rank in reply.ranks], rules)
        notes = "; ".join(note for note in (saved.note, reply.ranks[0].get("note")) if note)
        return Outcome("pass", notes) if outcome.verdict == "pass" else outcome
    except UsageError as error:
        if isinstance(subject, Case):
            return failed("harness-error", str(error))
        raise UsageError(f"scenario {subject.path.name}: {error}") from error


def _failure(reply: Reply, step: Step, subject: Subject, pool: Pool) -> Outcome:
    if reply.status == "usage" and not isinstance(subject, Case):
        raise UsageError(f"scenario {subject.path.name}: {reply.error}")
    verdict = {"error": f"{step}-error", "usage": "harness-error"}.get(reply.status, reply.status)
    error = f"{reply.error} during {step}" if verdict == "crash" else reply.error
    beside = [] if isinstance(subject, Case) else [subject.path.parent]
    return failed(
        cast(Verdict, verdict), *(scrub(text, _scratch(pool, subject), *beside) for text in (error, reply.traceback))
    )
