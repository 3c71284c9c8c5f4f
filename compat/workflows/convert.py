"""Run `convert`: spool the source, write it beside the target, prove that, and only then give it its name."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from compat.checkpoints import contents
from compat.checkpoints.contents import Branch, ChangeKind, FormChange, Leaf, Rename, any_matches
from compat.checkpoints.conversion import Arrangement, arrange, drop_option, refuse_losses, refuse_unread
from compat.checkpoints.files import CHECKSUMS, write_checksums
from compat.checkpoints.formats import WRITERS, orbax
from compat.checkpoints.inventory import Inventory, marker_metadata
from compat.checkpoints.item import Item
from compat.checkpoints.writing import TargetItem, Writer
from compat.model.errors import HarnessError, UsageError
from compat.model.history import Conduct, History, Step
from compat.model.wording import count_of, first_few
from compat.processes.folders import scratch_folder
from compat.report.check_report import own_load_command
from compat.stacks.catalog import Stack
from compat.worker.checkpoints.spool import SPOOL_INDEX, SpooledLeaf
from compat.worker.messages import WriteCall
from compat.workflows.proof import NotConvertedError, Proof, ProvedItem
from compat.workflows.reading import KeepOptions, Readers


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
            for number, (output, tree) in enumerate(zip(layout.items, trees, strict=True)):
                place = made / output.place
                self._write(output, tree, place, scratch / f"plan-{number}.json")
                if not output.is_json:
                    self._notes += self._writer.finish_item(output, place, unchanged, layout.keeps_folders)
                written.append(proof.prove_item(place, list(contents.leaves_under(tree)), output.is_json))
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
        if not any(output.leaves for output in layout.items):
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
        for output in layout.items:
            for item in output.sources:
                lost += [] if self._writer.keeps_metadata(item, output) else list(self.readers.metadata(item))
                is_whole = item is output.item and item.path in unchanged
                if item.format is orbax.ORBAX and orbax.has_rich_types(item.path) and not is_whole:
                    what = "the classes that `support_rich_types` stored would be lost"
                    yield FormChange("containers", item.name, what)
        yield from (FormChange("metadata", name, f"{self.target} has no place for it") for name in lost)

    def _write(self, output: TargetItem, tree: Branch | Leaf, place: Path, plan: Path) -> None:
        reader, label = self._writer.format.reader, self.stack.label
        module, function = self._writer.function_for(output)
        place.parent.mkdir(parents=True, exist_ok=True)
        plan.write_text(json.dumps(self._writer.plan(output, tree, self._index)))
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
        leaves, used = [leaf for proved in written for leaf in proved.leaves], self.readers.used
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
            yield f"It is one state, with a key for each item: {', '.join(first_few([item.name for item in sources]))}"
        lists = {
            "Dropped, as asked": [*self._dropped, *layout.dropped],
            "Copied as they are": [str(p) for p, file in layout.copies.items() if file not in self.source.markers],
            "Left behind": layout.left_behind,
            "Other steps, which were not converted": [step.name for step in self.source.other_steps],
        }
        yield from (f"{title}: {', '.join(first_few(names))}" for title, names in lists.items() if names)
        yield from (*dict.fromkeys(self._notes), *self._ties(layout), *self._writer.remarks(leaves))
        if any(used[proved.item.path][1].recipe.endswith(("allow_list", "trusted")) for proved in written):
            yield "It holds more than tensors, so torch.load needs weights_only=False for it"
        if self.renames or self.drops:
            yield "Whether your code asks for these very paths is not proved. To test that, put its load(directory)"
            yield f"in a file and run: {own_load_command(str(self.target), self.stack)}"
        memory = max(self._memory, *(read.memory for _, read in used.values()))
        yield f"No worker used more than {memory / 1e6:,.0f} MB above its idle memory."

    def _ties(self, layout: Arrangement) -> Iterator[str]:
        kept = {leaf.source_path for output in layout.items for leaf in output.leaves}
        for item in (item for output in layout.items for item in output.sources):
            for tie in item.ties:
                tied = [path for each in tie if (path := "/".join(filter(None, [item.name, each]))) in kept]
                paths = " and ".join(tied)
                if len(tied) < 2:
                    continue
                if self._writer.keeps_state_whole:
                    yield f"Tied in the source, and in the target: {paths}"
                else:
                    yield f"Tied in the source: {paths}. {self._writer.format.title} holds a copy under each name"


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
