"""The two steps of a trial: save and keep the record, then load and judge."""

import dataclasses
import functools
import itertools
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from compat.cases.model import Case, Step, walk
from compat.cases.source import render
from compat.errors import UsageError
from compat.files import replace
from compat.judge.errors import failed
from compat.judge.ranks import check_saved, join_shards, judge
from compat.judge.trees import Rules
from compat.running import folders
from compat.running.group import Reply
from compat.running.pool import GroupKey, Pool
from compat.running.scrub import scrub
from compat.scenarios import read_header
from compat.stacks.environments import Environment
from compat.trials import Subject, is_guard, topology
from compat.verdicts import Outcome, Verdict
from compat.worker.records import RECORD_FORMAT, Record
from compat.worker.wire import Message, printable

_serial = itertools.count()


@dataclass(frozen=True)
class Saved:
    """A checkpoint and the state that went into it, or else the failure to make one."""

    frameworks: tuple[str, ...]
    folder: Path
    states: list[Record] = field(default_factory=list)
    failure: Outcome | None = None
    note: str = ""
    written_at: Path | None = None  # where `save` wrote it, which no longer exists; None if that was not in this run
    record_format: int = RECORD_FORMAT

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def group_key(subject: Subject, step: Step, environment: Environment) -> GroupKey:
    setup = (subject.side(step).framework,) if isinstance(subject, Case) else read_header(subject.path).setup
    return GroupKey(environment, environment.frameworks if setup is None else setup, topology(subject, step), step)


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
    details = {"requires": requires, "preload": requires if subject.built_in else (), "built_in": subject.built_in}
    return {
        "do": "scenario",
        "step": step,
        "file": str(subject.path),
        "parameters": subject.parameters(step),
        **details,
    }


def save(pool: Pool, subject: Subject, environment: Environment) -> Saved:
    """The checkpoint is moved afterwards, so that a load cannot reach it by a path that was stored."""
    first, folder = (_scratch(pool, subject) / str(next(_serial)) for _ in range(2))
    held, directory = _held(subject, "save", environment), first / "checkpoint"
    try:
        job = {"directory": str(directory), "spill": str(folder / "spill"), "record_format": RECORD_FORMAT}
        reply = pool.run(group_key(subject, "save", environment), job_for(subject, "save") | job)
        if reply.status != "ok":
            return Saved(held, folder, failure=_failure(reply, "save", subject, pool))
        folder.mkdir(exist_ok=True)
        directory.rename(folder / "checkpoint")
    except OSError as error:
        return Saved(held, folder, failure=failed("harness-error", scrub(str(error), _scratch(pool, subject))))
    finally:
        shutil.rmtree(first, ignore_errors=True)
    states = [rank["state"] for rank in reply.ranks]
    join_shards(states)
    if not isinstance(subject, Case):
        try:
            check_saved(states)
        except UsageError as error:
            return Saved(held, folder, failure=_broken_contract(subject, str(error)))
    return Saved(held, folder, states, note=reply.ranks[0]["note"], written_at=directory)


def load(pool: Pool, subject: Subject, environment: Environment, saved: Saved, only_load: bool = False) -> Outcome:
    folder, source = _scratch(pool, subject) / str(next(_serial)), saved.folder / "checkpoint"
    in_place = only_load and isinstance(subject, Case)
    directory = source if in_place else folder / "checkpoint"
    job = {"directory": str(directory), "spill": str(folder / "spill"), "record_format": saved.record_format}
    # Our own formats change no file when they load, so links serve. A user's `load` gets a real copy.
    copy = folders.copy_exactly if saved.written_at else folders.copy_whole
    fill = functools.partial(folders.link_files if isinstance(subject, Case) else copy, source)
    try:
        key = group_key(subject, "load", environment)
        reply = pool.run(key, job_for(subject, "load") | job, (lambda _: None) if in_place else fill)
        if reply.status == "ok":
            outcome = _judge(reply, subject, environment, saved)
        else:
            outcome = _failure(_told_of_the_move(reply, saved), "load", subject, pool)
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


def _judge(reply: Reply, subject: Subject, environment: Environment, saved: Saved) -> Outcome:
    states = [rank["state"] for rank in reply.ranks]
    join_shards(states)
    if not saved.states:  # someone's own checkpoint, where loading is all that can be asked
        return Outcome("pass", "load raised no error; nothing was saved to compare its values with")
    held = _held(subject, "load", environment)
    across = bool(held and saved.frameworks) and set(held).isdisjoint(saved.frameworks)
    rules = Rules(reply.ranks[0].get("tolerance", {}), across_frameworks=across)
    try:
        outcome = judge(saved.states, states, [rank.get("requested") for rank in reply.ranks], rules)
    except UsageError as error:
        return _broken_contract(subject, str(error))
    notes = "; ".join(note for note in (saved.note, reply.ranks[0].get("note"), outcome.detail) if note)
    return Outcome("pass", notes) if outcome.verdict == "pass" else outcome


def _broken_contract(subject: Subject, message: str) -> Outcome:
    """In the user's scenario that ends the command. In ours it is our bug, which must not cost the other results."""
    if isinstance(subject, Case) or subject.built_in:
        return failed("harness-error", f"{subject.id}: {message}")
    raise UsageError(f"scenario {subject.path.name}: {message}")


def _told_of_the_move(reply: Reply, saved: Saved) -> Reply:
    """Say so when a load fails because the checkpoint holds the absolute path at which it was written."""
    if reply.status != "error" or not saved.written_at:
        return reply
    source, old = saved.folder / "checkpoint", str(saved.written_at)
    links = [link for link in folders.links_in(source) if link.readlink().is_relative_to(old)]
    error = reply.error.replace(old, "<saved>")
    if links:
        error += f"\n(the link {links[0].relative_to(source)} holds the absolute path of the folder that was saved)"
    elif error != reply.error:
        error += "\n(<saved> is where save wrote; load gets a copy elsewhere, so store paths relative to its directory)"
    return dataclasses.replace(reply, error=printable(error))


def _failure(reply: Reply, step: Step, subject: Subject, pool: Pool) -> Outcome:
    if reply.status == "usage":
        return _broken_contract(subject, reply.error)
    verdict = cast(Verdict, f"{step}-error" if reply.status == "error" else reply.status)
    error = f"{reply.error} during {step}" if verdict == "crash" else reply.error
    beside = [] if isinstance(subject, Case) else [subject.path.parent]
    error, traceback, origin = (
        scrub(t, _scratch(pool, subject), *beside) for t in (error, reply.traceback, reply.origin)
    )
    keys = [str(node.key) for _, node in walk(subject.tree)] if isinstance(subject, Case) else None
    return failed(verdict, error, traceback, origin, keys)
