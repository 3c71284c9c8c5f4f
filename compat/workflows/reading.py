"""Read an item of someone's checkpoint: by one recipe after another, and in a stack that can."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compat.checkpoints.contents import Leaf, leaves_in
from compat.checkpoints.identified import Identified
from compat.checkpoints.recipes import TRAINER, Keeping, asking, exact_recipes, framework_of, reading
from compat.checkpoints.remote import URL, Source, fetched
from compat.checkpoints.side_files import item_metadata, of_item
from compat.engine.evaluate import Evaluator
from compat.engine.steps import Ending
from compat.findings.recognition import ids_matching_load_error
from compat.judge.differences import fingerprint, worst_difference
from compat.judge.ranks import describe_unread
from compat.judge.records import is_hollow
from compat.model.errors import HarnessError, UsageError
from compat.model.history import History
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology
from compat.model.verdicts import Outcome
from compat.planning.request import Say, build_stacks, stack_info
from compat.processes.folders import scratch_folder
from compat.processes.pool import Pool, cores
from compat.report.checked import TRAINER_REFUSES
from compat.report.words import resemblance_lines
from compat.stacks.catalog import Stack, pinned_stacks
from compat.stacks.environments import Environment, environment_folder
from compat.worker.messages import shorten_error
from compat.worker.records import Record

# A stack, and a topology to load on.
Place = tuple[str, Topology]


class UnreadableError(UsageError):
    """No stack that was tried can load it."""


@dataclass(frozen=True)
class Read:
    outcome: Outcome
    recipe: str = ""
    state: Record | None = None
    memory: int = 0  # the worker's peak, above its idle size


@contextlib.contextmanager
def opened(given: str, say: Say) -> Iterator[Source]:
    """A path as it is, or the copy of what lies at a URL."""
    place = scratch_folder() if URL.fullmatch(given) else contextlib.nullcontext(Path())
    with place as folder, fetched(given, folder / "fetched", say) as source:
        yield source


def distrust(item: Identified) -> str:
    return f"{item.untrusted}. A pickle can run code; if you trust its author, give --trust"


def read_by_recipes(
    item: Identified, recipes: Sequence[str], place: Place, keeping: Keeping, evaluator: Evaluator
) -> Read:
    """Until one works."""
    failures: list[Outcome] = []
    for recipe in recipes:
        ending = evaluator.ending(reading(item, recipe, *place, keeping))
        outcome = _judged_alone(ending, recipe, may_be_empty=not item.has_arrays or keeping.wanted is not None)
        if outcome.verdict == "pass":
            state, memory = ending.loaded[0]["state"], max(rank["memory"] for rank in ending.loaded)
            others = (f"not every way to load it works: {shorten_error(each.detail, 160)}" for each in failures)
            remarks = [f"by {recipe}", describe_unread([state]), *others]
            return Read(Outcome("pass", "; ".join(filter(None, remarks))), recipe, state, memory)
        if outcome.verdict not in ("load-error", "crash"):
            return Read(outcome)
        failures.append(Outcome(outcome.verdict, f"{recipe} fails: {outcome.detail}"))
    return Read(Outcome(failures[0].verdict, "; ".join(failure.detail for failure in failures)))


def trainer_objection(folder: Path, stack: str, evaluator: Evaluator) -> Outcome | None:
    """Return why the stack's Trainer could not resume from a folder, if the Trainer wrote it and the stack has one."""
    if not all((folder / name).is_file() for name in ("trainer_state.json", "training_args.bin", "optimizer.pt")):
        return None
    return objection(asking(TRAINER, folder / "trainer_state.json", stack, False), TRAINER_REFUSES, evaluator)


def objection(question: History, preface: str, evaluator: Evaluator) -> Outcome | None:
    answer = evaluator.ending(question).outcome
    return None if answer.verdict in ("pass", "unsupported") else Outcome(answer.verdict, f"{preface}: {answer.detail}")


def _judged_alone(ending: Ending, recipe: str, may_be_empty: bool) -> Outcome:
    """What can be said of one load without any other."""
    if ending.outcome.verdict != "pass":
        return ending.outcome
    first, *others = (rank["state"] for rank in ending.loaded)
    if symptom := next(filter(None, (worst_difference(first, other) for other in others)), None):
        return Outcome("corrupt", f"{recipe} gives the ranks different values ({symptom.text})")
    is_empty = is_hollow(first) and not describe_unread([first])
    return Outcome("load-error", "it loads as an empty tree") if is_empty and not may_be_empty else ending.outcome


@dataclass
class Readers:
    """For `compare` and `convert`, which need each item only once, from whichever stack gives it."""

    pool: Pool
    trust: bool
    say: Say
    environments: dict[str, Environment] = field(default_factory=dict)
    used: dict[Path, tuple[Stack, Read]] = field(default_factory=dict)  # by the item's path, what read it first
    _building: threading.Lock = field(default_factory=threading.Lock)

    @property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.pool, self.environments)

    def environment(self, stack: Stack) -> Environment:
        with self._building:
            if stack.label not in self.environments:
                [self.environments[stack.label]] = build_stacks([stack], self.say)
            return self.environments[stack.label]

    def leaves(self, item: Identified, stacks: Sequence[Stack], keeping: Keeping, recipe: str = "") -> list[Leaf]:
        """Read the item in the first stack that can. With no stacks, try those that are likely to."""
        if item.untrusted and not self.trust:
            raise UnreadableError(f"{item.path} was not read: {distrust(item)}")
        recipes, framework, failures = exact_recipes(item, self.trust), framework_of(item), []
        if item.path in self.used:
            stacks, recipes = [self.used[item.path][0]], [self.used[item.path][1].recipe]
        recipes = [recipe] if recipe else recipes
        able = [stack for stack in stacks if not (framework and stack.framework) or stack.framework == framework]
        for stack in able or _likely(framework, self.environments):
            environment = self.environment(stack)
            read = read_by_recipes(item, recipes, (stack.label, "1x1"), keeping, self.evaluator)
            if read.state:
                self.used.setdefault(item.path, (stack, read))
                return list(leaves_in(item, read.state))
            if read.outcome.verdict == "harness-error":
                raise HarnessError(read.outcome.detail)
            known = resemblance_lines(ids_matching_load_error(read.outcome.detail, stack_info(stack, environment)))
            failures += [f"{stack.label}: {read.outcome.detail}", *known]
        raise UnreadableError("\n  ".join([f"{item.path} does not load.", *failures]))

    def metadata(self, item: Identified) -> dict[str, Any]:
        """Return what an item that has been read holds beside its leaves, by a name for it."""
        found = item_metadata(item)
        if item.kind == "hdf5":
            read = self.leaves(replace(item, name="", has_arrays=False), (), Keeping(), "read_hdf5_attributes")
            # Keras notes there the name that each layer happened to get, and never reads it.
            texts = {leaf.path: fingerprint(leaf.record) for leaf in read if not f"/{leaf.path}".endswith("/vars/name")}
            found |= {of_item("the HDF5 attributes", item): texts} if texts else {}
        return found


@contextlib.contextmanager
def readers_for(timeout: float, trust: bool, say: Say) -> Iterator[Readers]:
    with Pool(timeout, max(2, cores())) as pool:
        yield Readers(pool, trust, say)


def _likely(framework: str | None, in_use: dict[str, Environment]) -> list[Stack]:
    """The newest that is built. Only if that fails, the newest of all, and the oldest that is built."""
    families = [
        [s for s in pinned_stacks() if s.framework == name] for name in ([framework] if framework else RUNTIMES)
    ]
    at_hand = [[s for s in family if (environment_folder(s) / "bin/python").exists()] for family in families]
    own = [each.stack for each in in_use.values() if not each.stack.lock and framework in (None, *each.frameworks)]
    order = [*(s[-1] for s in at_hand if s), *own, *(family[-1] for family in families), *(s[0] for s in at_hand if s)]
    return list({stack.label: stack for stack in order}.values())
