"""Make a case a subject, with its steps, its controls and its script."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from compat.model.case import Case, CaseFile, leaves, walk
from compat.model.files import read_json, revise
from compat.model.history import ACTIONS, Bulk, Conduct, History, Step
from compat.model.results import Kind
from compat.model.setup import Part
from compat.model.topology import Topology, processes
from compat.model.verdicts import TextPath
from compat.subjects.excerpt import Excerpt
from compat.subjects.subject import Features, ScriptParts
from compat.subjects.trees.features import HUGE_ELEMENTS, case_features, triggers
from compat.subjects.trees.source import render
from compat.subjects.trees.variants import shrink, with_one_layout, with_own_reader
from compat.worker.messages import Action, TreeCall


@dataclass(frozen=True)
class TreeSubject:
    case: Case
    generated = True
    setup = None

    def __hash__(self) -> int:
        return hash(self.id)

    @functools.cached_property
    def id(self) -> str:
        return self.case.id

    @property
    def kind(self) -> Kind:
        return "guard" if self.case.guard else "case"

    @property
    def size(self) -> tuple[int, ...]:
        return 0, len(list(walk(self.case.tree))), sum(processes(self.topology(action)) for action in ACTIONS)

    @functools.cached_property
    def conduct(self) -> Conduct:
        keys = tuple(str(node.key) for _, node in walk(self.case.tree))
        is_huge = any(math.prod(leaf.shape) >= HUGE_ELEMENTS for leaf in leaves(self.case.tree))
        bulk: Bulk = "huge" if is_huge else "small"
        return Conduct(self.id, ours=True, read_only=True, tidy=True, well_formed=True, bulk=bulk, made_up_keys=keys)

    @functools.cached_property
    def calls(self) -> dict[Action, TreeCall]:
        return {action: _call(self.case, action) for action in ACTIONS}

    def topology(self, action: Action) -> Topology:
        return self.case.side(action).topology

    def history(self, save: str, load: str) -> History:
        saving = Step(save, self.topology("save"), (self.case.save.framework,), save=self.calls["save"])
        return History(self.id, (saving, self._load_step(load)), self.conduct)

    def _load_step(self, stack: str) -> Step:
        control = TreeSubject(revise(self.case, guard=None))._load_step(stack) if self.case.guard else None
        return Step(stack, self.topology("load"), (self.case.load.framework,), load=self.calls["load"], control=control)

    def parts(self) -> dict[Part, Self]:
        return {}

    def features(self, path: TextPath = ()) -> Features:
        return case_features(self.case, path)

    def triggers(self, path: TextPath = ()) -> Features:
        return triggers(self.case, path)

    def with_topology_of(self, action: Action) -> Self:
        return type(self)(with_one_layout(self.case, action))

    def without_crossing(self) -> Self:
        return type(self)(with_own_reader(self.case))

    def shrink(self, still_fails: Callable[[Self], bool], budget: int) -> Self:
        return type(self)(shrink(self.case, lambda case: still_fails(type(self)(case)), budget))

    def files(self) -> dict[str, str]:
        return {}

    def script(self, excerpt: Excerpt) -> ScriptParts:
        """Put the library's calls first in the script, since they are what a reader looks for."""
        case, parts = self.case, []
        for action, name in zip(ACTIONS, ("state", "target"), strict=True):
            side, source = case.side(action), render(case, action, name).text.rstrip()
            options = "".join(f", {key}={value!r}" for key, value in side.options)
            call = f"{action}_{side.format}(directory, {name}(){options})"
            body = f"    {call}\n    return state()" if action == "save" else f"    return {call}"
            parts += [source, f"def {action}(directory):\n{body}"]
            excerpt.add(f"formats/{side.tree_format.module}", f"{action}_{side.format}")
        library_calls = list(excerpt.definitions)
        for action in ACTIONS:
            excerpt.add_used_by(f"runtimes/{case.side(action).framework}_arrays", render(case, action).text)
        return ScriptParts([*parts, *map(excerpt.definitions.pop, library_calls)])


def read_case(path: Path) -> TreeSubject:
    return TreeSubject(read_json(path, CaseFile).case)


def _call(case: Case, action: Action) -> TreeCall:
    side, source = case.side(action), render(case, action)
    return TreeCall(
        kind="tree",
        action=action,
        module=side.tree_format.module,
        requires=source.requires,
        framework=side.framework,
        format=side.format,
        imports=side.tree_format.imports,
        options=dict(side.options),
        source=source.text,
        lacks=source.lacks,
    )
