"""Prove what `convert` wrote: read each part in the stack that is to load it, and end with the library's usual call."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compat.checkpoints.changes import differences_in_torch, is_number
from compat.checkpoints.contents import Leaf, by_path
from compat.checkpoints.identified import DamageError, Identified
from compat.checkpoints.inventory import take_inventory
from compat.checkpoints.orbax_details import restores_on_any_cpu
from compat.checkpoints.orbax_files import is_manager_step, json_item
from compat.checkpoints.recipes import WHOLE_BYTES, Keeping
from compat.checkpoints.series import MANAGER_STEP
from compat.judge.differences import fingerprint
from compat.judge.records import dtype_named
from compat.model.errors import CompatError, HarnessError
from compat.model.wording import first_few
from compat.stacks.catalog import Stack
from compat.workflows.compare import Comparer
from compat.workflows.reading import Readers, UnreadableError, trainer_objection


class NotConvertedError(CompatError):
    """The library did not write it, or did not give back what was written."""

    status = 1


@dataclass(frozen=True, eq=False)
class Proved:
    """One file or folder of the target, with the leaves that it was found to hold."""

    item: Identified
    leaves: Sequence[Leaf]


@dataclass(frozen=True)
class Proof:
    readers: Readers
    stack: Stack
    made: Path  # what is to become the target

    def part(self, place: Path, expected: Sequence[Leaf], is_json: bool) -> Proved:
        """Hold one file or folder to the leaves, keys, containers and types that it should have."""
        try:
            if is_json:
                item = json_item(place)
            else:
                written = take_inventory(place)
                written.require_whole()
                [item] = written.items
            keeping = Keeping("traits" if item.kind == "torch-file" else "hashes")
            got = by_path(self.readers.leaves(item, [self.stack], keeping, "read_into_template" * (item.kind == "dcp")))
        except (DamageError, UnreadableError) as error:
            raise self._failure(error) from error
        ours = by_path(leaf for leaf in expected if leaf.stored is not None or item.kind != "dcp")
        found = Comparer(self.readers, [self.stack], strict=True).of_leaves(ours, got)
        pairs = [(leaf, got[path]) for path, leaf in ours.items() if path in got]
        lines = [line.strip() for line in found.details()]
        lines += [f"{a.path}: a number on one side only" for a, b in pairs if is_number(a) != is_number(b)]
        if item.kind == "torch-file":
            lines += map(str, differences_in_torch(pairs))
            lines += ["the keys are in another order"] * (not lines and list(ours) != list(got))
        self._require_none(lines)
        return Proved(item, expected)

    def trainer_resume(self) -> None:
        """Copied files are not changed, so the stack's Trainer must take them as they are."""
        for state in self.made.rglob("trainer_state.json"):
            if refusal := trainer_objection(state.parent, self.stack.label, self.readers.evaluator):
                error = HarnessError if refusal.verdict == "harness-error" else NotConvertedError
                raise error(
                    f"nothing was written, because in {self.stack.label} {refusal.detail}\n"
                    "`ask --workload hf-trainer` has the ways out between two releases of transformers"
                )

    def orbax_restore(self, parts: Sequence[Proved]) -> str:
        """Restore the finished Orbax folders as a trainer would, and return the calls in words."""
        steps: dict[Path, list[Proved]] = defaultdict(list)
        calls = []
        for part in (part for part in parts if part.item.kind == "orbax"):
            step = next(filter(self._is_step, part.item.path.parents), None)
            trees = steps[step] if step else []
            if step == part.item.path.parent and not part.item.is_one_array:
                trees.append(part)
            elif _can_be_restored_whole([part]) and not part.item.is_one_array:
                self._restores(part.item, "read_with_no_target", by_path(part.leaves))
                calls.append("Orbax's restore with no target gives it back")
        for step, trees in steps.items():
            named = [{f"{tree.item.path.name}/{leaf.path}": leaf for leaf in tree.leaves} for tree in trees]
            item = Identified("orbax", step, "a step", frozenset(), "")
            found = f"a CheckpointManager finds {step.name} as the latest step"
            if not trees:
                self._restores(item, "open_with_manager", {})
                calls.append(found)
            elif _can_be_restored_whole(trees):
                self._restores(item, "read_through_manager", {path: own[path] for own in named for path in own})
                calls.append(f"{found}, and restores it")
            else:
                samples = dict(min(own.items(), key=lambda pair: _elements(pair[1])) for own in named)
                self._restores(item, "read_some_through_manager", samples, list(samples))
                calls.append(f"{found}, and restores a leaf of each item")
        return "; ".join(dict.fromkeys(calls))

    def _is_step(self, folder: Path) -> bool:
        is_named_so = folder.is_relative_to(self.made) and MANAGER_STEP.fullmatch(folder.name)
        return bool(is_named_so) and is_manager_step(folder)

    def _restores(
        self, item: Identified, recipe: str, expected: Mapping[str, Leaf], wanted: Sequence[str] | None = None
    ) -> None:
        """With no target, Orbax makes a Python number of any scalar, so the bits of those were proved before."""
        try:
            got = by_path(self.readers.leaves(item, [self.stack], Keeping(wanted=wanted), recipe))
        except UnreadableError as error:
            raise self._failure(error) from error
        self._require_none(
            [
                f"{path}: Orbax's usual call {'gives another value' if path in got else 'does not give it'}"
                for path, leaf in expected.items()
                if path not in got
                or not (is_number(got[path]) or fingerprint(got[path].record) == fingerprint(leaf.record))
            ]
        )

    def _require_none(self, lines: Sequence[str]) -> None:
        if lines:
            start = f"nothing was written, because {self.stack.label} does not give back (B) what it saved (A):"
            raise NotConvertedError("\n  ".join([start, *first_few(lines)]))

    def _failure(self, error: CompatError) -> NotConvertedError:
        told = str(error).replace(str(self.made), "what it saved")
        return NotConvertedError(f"nothing was written, because of {self.stack.label}: {told}")


def _can_be_restored_whole(trees: Sequence[Proved]) -> bool:
    is_small = sum(map(_bytes, (leaf for tree in trees for leaf in tree.leaves))) < WHOLE_BYTES
    return is_small and all(restores_on_any_cpu(tree.item.path) for tree in trees)


def _bytes(leaf: Leaf) -> int:
    record = leaf.record
    return math.prod(record["shape"]) * dtype_named(record["dtype"]).itemsize if record["kind"] == "array" else 0


def _elements(leaf: Leaf) -> float:
    return math.prod(leaf.record["shape"]) if leaf.record["kind"] == "array" else math.inf
