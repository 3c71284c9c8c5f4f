"""Run `convert`: spool the source, write it beside the target, prove that, and only then give it its name."""

import json
import math
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from compat.checkpoints import contents
from compat.checkpoints.contents import Branch, ChangeKind, FormChange, Leaf, Rename, any_matches, by_path
from compat.checkpoints.conversion import Arrangement, arrange, drop_option, refuse_losses, refuse_unread
from compat.checkpoints.differences import differences_in_torch
from compat.checkpoints.files import CHECKSUMS, DamageError, write_checksums
from compat.checkpoints.formats import WRITERS, orbax
from compat.checkpoints.inventory import Inventory, marker_metadata, take_inventory
from compat.checkpoints.item import Item
from compat.checkpoints.writing import TargetItem, Writer
from compat.judge.differences import content_key
from compat.judge.records import dtype_named
from compat.model.errors import CompatError, HarnessError, UsageError
from compat.model.history import Conduct, History, Step
from compat.model.wording import count_of, first_few
from compat.processes.folders import scratch_folder
from compat.report.check_report import own_load_command
from compat.stacks.catalog import Stack
from compat.worker.checkpoints.spool import SPOOL_INDEX, SpooledLeaf
from compat.worker.messages import WriteCall
from compat.workflows.compare import Comparer
from compat.workflows.reading import WHOLE_BYTES, KeepOptions, Readers, UnreadableError, trainer_refusal


class NotConvertedError(CompatError):
    """The library did not write it, or did not give back what was written."""

    status = 1


@dataclass(frozen=True, eq=False)
class ProvedItem:
    """An item of the target was found to hold these leaves."""

    item: Item
    leaves: Sequence[Leaf]


def check_target(target: Path, source: Path | None) -> None:
    if os.path.lexists(target):
        raise UsageError(f"{target} exists, and is never written over; give a new name")
    if source and target.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{target} lies within {source}, which is never written into")
    if not (folder := _nearest_folder(target)).is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write {target}: {folder} is not a folder that you may write into")


@dataclass
class Conversion:
    source: Inventory
    target: Path
    to: str
    stack: Stack
    readers: Readers
    read_in: Sequence[Stack] = ()
    renames: Sequence[Rename] = ()
    drops: Sequence[re.Pattern[str]] = ()
    allowed: Collection[ChangeKind] = ()
    integer_keys: Sequence[re.Pattern[str]] = ()
    _notes: list[str] = field(default_factory=list)
    _dropped: list[str] = field(default_factory=list)
    _index: dict[tuple[Path, tuple[str, ...]], SpooledLeaf] = field(default_factory=dict)
    _memory: int = 0  # it is the highest peak of a worker above its idle size

    @cached_property
    def _writer(self) -> Writer:
        packages = self.readers.environment(self.stack).packages
        names = (name for name in ("orbax-checkpoint", "jax", "torch") if name in packages)
        return WRITERS[self.to]({name: Version(packages[name]) for name in names})

    def run(self) -> Iterator[str]:
        """Convert, and yield the report once it is all done."""
        title, framework = WRITERS[self.to].format.title, WRITERS[self.to].format.reader.framework
        is_other = framework and self.stack.framework not in (None, framework)  # this is known before it is built
        if is_other or framework not in (None, *self.readers.environment(self.stack).frameworks):
            raise UsageError(f"{title} needs {framework}, which the stack {self.stack.label} does not hold")
        with scratch_folder(_nearest_folder(self.target)) as scratch:
            self._check_room(scratch)
            leaves, unchanged = self._read(scratch)
            layout = arrange(self.source, self.target, self._writer, leaves, unchanged, self.drops)
            trees = self._fit(layout, unchanged)
            made = scratch / "made" / self.target.name
            proof, written = Proof(self.readers, self.stack, self._writer, made), []
            for number, (part, tree) in enumerate(zip(layout.items, trees, strict=True)):
                self._write(part, tree, made / part.place, scratch / f"plan-{number}.json")
                if not part.is_json:
                    self._notes += self._writer.finish_item(part, made / part.place, unchanged, layout.keeps_folders)
                written.append(proof.prove_item(made / part.place, list(contents.leaves_under(tree)), part.is_json))
            self._copy(layout, made)
            proof.prove_trainer_resume()
            usual_call = proof.prove_orbax_restore(written)
            _put_in_place(made, self.target)
        yield from self._report(layout, written, usual_call)

    def _check_room(self, scratch: Path) -> None:
        needed, free = 2 * sum(item.size for item in self.source.items), shutil.disk_usage(scratch).free
        if needed > free:
            raise UsageError(f"converting needs {needed:,} bytes beside {self.target}, and {free:,} are free")

    def _read(self, scratch: Path) -> tuple[list[Leaf], set[Path]]:
        """Return the leaves as they are dropped and renamed, and the paths of the items that neither touches."""
        kept, unchanged = [], set()
        for number, item in enumerate(self.source.items):
            if self._is_unreadable(item):
                if any_matches(self.drops, item.name):
                    self._dropped.append(item.name)
                else:
                    unchanged.add(item.path)
                continue
            folder = scratch / f"spool-{number}"
            is_torchs = self._writer.format.reader.framework == item.framework == "torch"
            read = self.readers.leaves(item, self.read_in, KeepOptions("torch spool" if is_torchs else "spool", folder))
            self._index |= {(item.path, tuple(e["keys"])): e for e in json.loads((folder / SPOOL_INDEX).read_text())}
            leaves = contents.with_conventions(read, self.integer_keys)
            dropped = [leaf.path for leaf in leaves if any_matches(self.drops, leaf.path)]
            kept += [leaf for leaf in leaves if not any_matches(self.drops, leaf.path)]
            self._dropped += dropped
            if not dropped and not any(pattern.search(leaf.path) for leaf in leaves for pattern, _ in self.renames):
                unchanged.add(item.path)
        self._notes += contents.unused_renames(kept, self.renames)
        return contents.rename_leaves(kept, self.renames), unchanged

    def _is_unreadable(self, item: Item) -> bool:
        """Return whether an item can only be dropped, or copied as it is."""
        return item.is_one_shard or bool(item.untrusted and not self.readers.trust and item.name)

    def _fit(self, layout: Arrangement, unchanged: Collection[Path]) -> list[Branch | Leaf]:
        """Return the tree of each item as the format will hold it, unless something would be lost unasked."""
        unread = (item for item in self.source.items if item.path in unchanged and self._is_unreadable(item))
        refuse_unread([item for item in unread if item.path not in layout.copies.values()])
        if not any(part.leaves for part in layout.items):
            raise UsageError("--drop leaves nothing to convert")
        trees = [
            contents.tree_of(p.leaves) if p.is_json else self._writer.fit(p.leaves, p.prefix) for p in layout.items
        ]
        changes = list(dict.fromkeys([*self._writer.changes, *self._lost_metadata(layout, unchanged)]))
        refused = [change for change in changes if change.kind not in self.allowed]
        refuse_losses(layout, self._writer, refused)
        self._notes += [f"Changed, as allowed: {line}" for line in first_few(list(map(str, changes)))]
        return trees

    def _lost_metadata(self, layout: Arrangement, unchanged: Collection[Path]) -> Iterator[FormChange]:
        copied = set(layout.copies.values())
        lost = [name for file, (name, _) in marker_metadata(self.source).items() if file not in copied]
        for part in layout.items:
            for item in part.sources:
                lost += [] if self._writer.keeps_metadata(item, part) else list(self.readers.metadata(item))
                is_whole = item is part.item and item.path in unchanged
                if item.format is orbax.ORBAX and orbax.has_rich_types(item.path) and not is_whole:
                    what = "the classes that `support_rich_types` stored would be lost"
                    yield FormChange("containers", item.name, what)
        yield from (FormChange("metadata", name, f"{self.target} has no place for it") for name in lost)

    def _write(self, part: TargetItem, tree: Branch | Leaf, place: Path, plan: Path) -> None:
        reader, label = self._writer.format.reader, self.stack.label
        module, function = self._writer.function_for(part)
        place.parent.mkdir(parents=True, exist_ok=True)
        plan.write_text(json.dumps(self._writer.plan(part, tree, self._index)))
        call = WriteCall(
            kind="write",
            action="save",
            module=module,
            function=function,
            requires=[reader.requires],
            plan=str(plan),
            target=str(place),
        )
        step = Step(label, "1x1", (reader.framework,) if reader.framework else (), save=call)
        ending = self.readers.evaluator.ending(History(plan.name, (step,), Conduct("convert", True, well_formed=True)))
        if ending.outcome.verdict != "pass":
            error = HarnessError if ending.outcome.verdict == "harness-error" else NotConvertedError
            raise error(f"nothing was written, because {label} cannot save it: {ending.outcome.detail}")
        self._memory = max(self._memory, ending.memory)

    def _copy(self, layout: Arrangement, made: Path) -> None:
        for place, file in layout.copies.items():
            (made / place).parent.mkdir(parents=True, exist_ok=True)
            if (made / place).exists() and file not in self.source.markers:
                option = drop_option([place.as_posix()])
                raise UsageError(f"nothing was written, because the format needs the name {place}; give {option}")
            shutil.copyfile(file, made / place, follow_symlinks=not file.is_dir())
        for place, file in layout.copies.items():
            if file in self.source.markers:
                self._writer.adapt_marker(made / place)
        for file in reversed(self.source.markers):  # the inner ones come first, since an outer one lists them
            if file.name == CHECKSUMS and (listing := layout.place_of(file)):
                write_checksums(made / listing)

    def _report(self, layout: Arrangement, written: Sequence[ProvedItem], usual: str) -> Iterator[str]:
        leaves, used = [leaf for part in written for leaf in part.leaves], self.readers.used
        count = count_of(sum(leaf.stored is not None for leaf in leaves), "leaf is", "leaves are")
        yield (
            f"CONVERTED: {self.target} is {self._writer.format.title} for {self.stack.label}. It was loaded there, "
            f"and its {count} bit for bit the source's."
        )
        stacks = dict.fromkeys(used[item.path][0].label for item in self.source.items if item.path in used)
        yield "; ".join([f"The source is {self.source.path}, read in {', '.join(stacks)}", *self.source.notes])
        if usual:
            yield f"There, {usual}."
        if (base := layout.place_of(self.source.base)) and base.parts:
            yield f"As in the source, it lies in {self.target / base}"
        if len(sources := layout.items[0].sources) > 1:
            yield f"It is one state, with a key for each part: {', '.join(first_few([item.name for item in sources]))}"
        lists = {
            "Dropped, as asked": [*self._dropped, *layout.dropped],
            "Copied as they are": [str(p) for p, file in layout.copies.items() if file not in self.source.markers],
            "Left behind": layout.left_behind,
            "Other steps, which were not converted": [step.name for step in self.source.other_steps],
        }
        yield from (f"{title}: {', '.join(first_few(names))}" for title, names in lists.items() if names)
        yield from (*dict.fromkeys(self._notes), *self._ties(layout), *self._writer.remarks(leaves))
        if any(used[part.item.path][1].recipe.endswith(("allow_list", "trusted")) for part in written):
            yield "It holds more than tensors, so torch.load needs weights_only=False for it"
        if self.renames or self.drops:
            yield "Whether your code asks for these very paths is not proved. To test that, put its load(directory)"
            yield f"in a file and run: {own_load_command(str(self.target), self.stack)}"
        memory = max(self._memory, *(read.memory for _, read in used.values()))
        yield f"No worker used more than {memory / 1e6:,.0f} MB above its idle memory."

    def _ties(self, layout: Arrangement) -> Iterator[str]:
        kept = {leaf.source_path for part in layout.items for leaf in part.leaves}
        for item in (item for part in layout.items for item in part.sources):
            for tie in item.ties:
                tied = [path for each in tie if (path := "/".join(filter(None, [item.name, each]))) in kept]
                paths = " and ".join(tied)
                if len(tied) < 2:
                    continue
                if self._writer.keeps_state_whole:
                    yield f"Tied in the source, and in the target: {paths}"
                else:
                    yield f"Tied in the source: {paths}. {self._writer.format.title} holds a copy under each name"


@dataclass(frozen=True)
class Proof:
    """The proof reads each item in the stack that is to load it, and ends with the library's usual call."""

    readers: Readers
    stack: Stack
    writer: Writer
    made: Path  # this is to become the target

    def prove_item(self, place: Path, expected: Sequence[Leaf], is_json: bool) -> ProvedItem:
        """Require one file or folder to give back the expected leaves, keys, containers and types."""
        try:
            if is_json:
                item = orbax.examine_json_item(place)
            else:
                written = take_inventory(place)
                written.require_whole()
                [item] = written.items
            has_traits = self.writer.keeps_state_whole and not is_json
            keeping = KeepOptions("traits" if has_traits else "hashes")
            got = by_path(self.readers.leaves(item, [self.stack], keeping, "" if is_json else self.writer.proof_recipe))
        except (DamageError, UnreadableError) as error:
            raise self._failure(error) from error
        ours = by_path(leaf for leaf in expected if leaf.stored is not None or not item.format.has_entries)
        found = Comparer(self.readers, [self.stack], strict=True).compare_leaves(ours, got)
        pairs = [(leaf, got[path]) for path, leaf in ours.items() if path in got]
        lines = [line.strip() for line in found.details()]
        lines += [f"{a.path}: a number on one side only" for a, b in pairs if a.is_number != b.is_number]
        if has_traits:
            lines += map(str, differences_in_torch(pairs))
            lines += ["the keys are in another order"] * (not lines and list(ours) != list(got))
        self._require_none(lines)
        return ProvedItem(item, expected)

    def prove_trainer_resume(self) -> None:
        """Require the stack's Trainer to take the copied files as they are."""
        for state in self.made.rglob("trainer_state.json"):
            if refusal := trainer_refusal(state.parent, self.stack.label, self.readers.evaluator):
                error = HarnessError if refusal.verdict == "harness-error" else NotConvertedError
                raise error(
                    f"nothing was written, because in {self.stack.label} {refusal.detail}\n"
                    "`ckpt-compat ask` gives the workarounds for a move between two releases of transformers"
                )

    def prove_orbax_restore(self, items: Sequence[ProvedItem]) -> str:
        """Restore the finished Orbax folders as a trainer would, and return the calls in words."""
        steps: dict[Path, list[ProvedItem]] = defaultdict(list)
        calls = []
        for proved in (proved for proved in items if proved.item.format is orbax.ORBAX):
            is_tree = proved.item.reader is not orbax.ONE_ARRAY_READER
            step = next(filter(self._is_step, proved.item.path.parents), None)
            trees = steps[step] if step else []
            if step == proved.item.path.parent and is_tree:
                trees.append(proved)
            elif _can_be_restored_whole([proved]) and is_tree:
                self._require_restore(proved.item, "read_with_no_target", by_path(proved.leaves))
                calls.append("Orbax's restore with no target gives it back")
        for step, trees in steps.items():
            named = [{f"{tree.item.path.name}/{leaf.path}": leaf for leaf in tree.leaves} for tree in trees]
            item = Item(orbax.ORBAX, step, "a step", frozenset(), "")
            found = f"a CheckpointManager finds {step.name} as the latest step"
            if not trees:
                self._require_restore(item, "open_with_manager", {})
                calls.append(found)
            elif _can_be_restored_whole(trees):
                self._require_restore(item, "read_through_manager", {path: own[path] for own in named for path in own})
                calls.append(f"{found}, and restores it")
            else:
                samples = dict(min(own.items(), key=lambda pair: _elements(pair[1])) for own in named)
                self._require_restore(item, "read_some_through_manager", samples, list(samples))
                calls.append(f"{found}, and restores a leaf of each item")
        return "; ".join(dict.fromkeys(calls))

    def _is_step(self, folder: Path) -> bool:
        is_named_so = folder.is_relative_to(self.made) and orbax.MANAGER_STEP.fullmatch(folder.name)
        return bool(is_named_so) and orbax.is_manager_step(folder)

    def _require_restore(
        self, item: Item, recipe: str, expected: Mapping[str, Leaf], wanted: Sequence[str] | None = None
    ) -> None:
        """Require a recipe to give back the leaves.

        With no target, Orbax makes a Python number of any scalar, so the bits of those were proved before.
        """
        try:
            got = by_path(self.readers.leaves(item, [self.stack], KeepOptions(wanted=wanted), recipe))
        except UnreadableError as error:
            raise self._failure(error) from error
        self._require_none(
            [
                f"{path}: Orbax's usual call {'gives another value' if path in got else 'does not give it'}"
                for path, leaf in expected.items()
                if path not in got
                or not (got[path].is_number or content_key(got[path].record) == content_key(leaf.record))
            ]
        )

    def _require_none(self, lines: Sequence[str]) -> None:
        if lines:
            start = f"nothing was written, because {self.stack.label} does not give back (B) what it saved (A):"
            raise NotConvertedError("\n  ".join([start, *first_few(lines)]))

    def _failure(self, error: CompatError) -> NotConvertedError:
        cause = str(error).replace(str(self.made), "what it saved")
        return NotConvertedError(f"nothing was written, because of {self.stack.label}: {cause}")


def _can_be_restored_whole(trees: Sequence[ProvedItem]) -> bool:
    is_small = sum(map(_bytes, (leaf for tree in trees for leaf in tree.leaves))) < WHOLE_BYTES
    return is_small and all(orbax.restores_on_any_cpu(tree.item.path) for tree in trees)


def _bytes(leaf: Leaf) -> int:
    record = leaf.record
    return math.prod(record["shape"]) * dtype_named(record["dtype"]).itemsize if record["kind"] == "array" else 0


def _elements(leaf: Leaf) -> float:
    return math.prod(leaf.record["shape"]) if leaf.record["kind"] == "array" else math.inf


def _nearest_folder(target: Path) -> Path:
    return next(parent for parent in target.absolute().parents if parent.exists())


def _put_in_place(made: Path, target: Path) -> None:
    """Flush the result to the disk before it gets its name, so that not even a power cut leaves half of it."""
    for path in (*made.rglob("*"), made):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    target.parent.mkdir(parents=True, exist_ok=True)
    check_target(target, None)  # another program may have been quicker
    made.rename(target)
