"""The flow of `convert`: spool the source, write it beside the target, prove that, and only then give it its name."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from compat.checkpoints import orbax_details
from compat.checkpoints.arrangement import Arrangement, Part, arranged
from compat.checkpoints.changes import Change, ChangeKind
from compat.checkpoints.checksums import CHECKSUMS, write_checksums
from compat.checkpoints.contents import (
    Branch,
    Leaf,
    leaves_under,
    matches,
    tree_of,
)
from compat.checkpoints.conventions import with_conventions
from compat.checkpoints.fitting import Fitting
from compat.checkpoints.identified import Identified
from compat.checkpoints.inventory import Inventory
from compat.checkpoints.orbax_files import STEP_METADATA
from compat.checkpoints.recipes import Keeping, framework_of
from compat.checkpoints.refusals import drop_option, refuse_losses, refuse_unread
from compat.checkpoints.renaming import Rename, idle_renames, renamed
from compat.checkpoints.side_files import header_notes, marker_metadata
from compat.checkpoints.targets import TARGETS, Format, remarks_on
from compat.checkpoints.writer_plans import header_of, plan_for
from compat.model.errors import HarnessError, UsageError
from compat.model.history import Conduct, History, Step
from compat.model.wording import count_of, first_few
from compat.processes.folders import scratch_folder
from compat.report.checked import own_load_command
from compat.stacks.catalog import Stack
from compat.worker.messages import WriteCall
from compat.worker.spooled import INDEX, Spooled
from compat.workflows.proof import NotConvertedError, Proof, Proved
from compat.workflows.reading import Readers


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
    to: Format
    stack: Stack
    readers: Readers
    read_in: Sequence[Stack] = ()
    renames: Sequence[Rename] = ()
    drops: Sequence[re.Pattern[str]] = ()
    allowed: Collection[ChangeKind] = ()
    integer_keys: Sequence[re.Pattern[str]] = ()
    _notes: list[str] = field(default_factory=list)
    _dropped: list[str] = field(default_factory=list)
    _spooled: dict[tuple[Path, tuple[str, ...]], Spooled] = field(default_factory=dict)
    _memory: int = 0  # the highest peak of a worker, above its idle size

    def run(self) -> Iterator[str]:
        """Convert, and yield the report once it is all done."""
        title, framework = TARGETS[self.to].title, TARGETS[self.to].framework
        is_other = framework and self.stack.framework not in (None, framework)  # known before it is built
        if is_other or framework not in (None, *self.readers.environment(self.stack).frameworks):
            raise UsageError(f"{title} needs {framework}, which the stack {self.stack.label} does not hold")
        with scratch_folder(_nearest_folder(self.target)) as scratch:
            self._check_room(scratch)
            leaves, unchanged = self._read(scratch)
            layout = arranged(self.source, self.target, self.to, leaves, unchanged, self.drops)
            trees = self._fitted(layout, unchanged)
            made = scratch / "made" / self.target.name
            proof, written = Proof(self.readers, self.stack, made), []
            for number, (part, tree) in enumerate(zip(layout.parts, trees, strict=True)):
                self._write(part, tree, made / part.place, scratch / f"plan-{number}.json")
                if self.to == "orbax" and not part.is_json:
                    self._carry_orbax_details(part, made / part.place, layout, unchanged)
                written.append(proof.part(made / part.place, list(leaves_under(tree)), part.is_json))
            self._copy(layout, made)
            proof.trainer_resume()
            usual_call = proof.orbax_restore(written)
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
                if matches(self.drops, item.name):
                    self._dropped.append(item.name)
                else:
                    unchanged.add(item.path)
                continue
            folder, is_torchs = scratch / f"spool-{number}", TARGETS[self.to].framework == framework_of(item) == "torch"
            read = self.readers.leaves(item, self.read_in, Keeping("torch spool" if is_torchs else "spool", folder))
            self._spooled |= {(item.path, tuple(e["keys"])): e for e in json.loads((folder / INDEX).read_text())}
            leaves = with_conventions(read, self.integer_keys)
            dropped = [leaf.path for leaf in leaves if matches(self.drops, leaf.path)]
            kept += [leaf for leaf in leaves if not matches(self.drops, leaf.path)]
            self._dropped += dropped
            if not dropped and not any(matches((pattern for pattern, _ in self.renames), leaf.path) for leaf in leaves):
                unchanged.add(item.path)
        self._notes += idle_renames(kept, self.renames)
        return renamed(kept, self.renames), unchanged

    def _is_unreadable(self, item: Identified) -> bool:
        """Such an item can only be dropped, or copied as it is."""
        return item.is_one_shard or bool(item.untrusted and not self.readers.trust and item.name)

    def _fitted(self, layout: Arrangement, unchanged: Collection[Path]) -> list[Branch | Leaf]:
        """Return the tree of each part as the format will hold it, unless something would be lost unasked."""
        unread = (item for item in self.source.items if item.path in unchanged and self._is_unreadable(item))
        refuse_unread([item for item in unread if item.path not in layout.copies.values()])
        if not any(part.leaves for part in layout.parts):
            raise UsageError("--drop leaves nothing to convert")
        fitting = Fitting(self.to, self._versions())
        trees = [tree_of(p.leaves) if p.is_json else fitting.fitted(p.leaves, p.prefix) for p in layout.parts]
        changes = list(dict.fromkeys([*fitting.changes, *self._lost_metadata(layout, unchanged)]))
        refused = [change for change in changes if change.kind not in self.allowed]
        refuse_losses(layout, self.to, refused, fitting.with_digit_keys)
        self._notes += [f"Changed, as allowed: {line}" for line in first_few(list(map(str, changes)))]
        return trees

    def _lost_metadata(self, layout: Arrangement, unchanged: Collection[Path]) -> Iterator[Change]:
        copied = set(layout.copies.values())
        lost = [name for file, (name, _) in marker_metadata(self.source).items() if file not in copied]
        for part in layout.parts:
            for item in part.sources:
                is_in_header = (
                    item.kind == self.to == "safetensors" and header_notes(item).items() <= header_of(part).items()
                )
                lost += [] if item is part.item or is_in_header else list(self.readers.metadata(item))
                is_whole = item is part.item and item.path in unchanged
                if item.kind == "orbax" and orbax_details.has_rich_types(item.path) and not is_whole:
                    yield Change("containers", item.name, "the classes that `support_rich_types` stored would be lost")
        yield from (Change("metadata", name, f"{self.target} has no place for it") for name in lost)

    def _versions(self) -> dict[str, Version]:
        packages = self.readers.environment(self.stack).packages
        return {name: Version(packages[name]) for name in ("orbax-checkpoint", "jax", "torch") if name in packages}

    def _write(self, part: Part, tree: Branch | Leaf, place: Path, plan: Path) -> None:
        target, label = TARGETS[self.to], self.stack.label
        place.parent.mkdir(parents=True, exist_ok=True)
        plan.write_text(json.dumps(plan_for(part, tree, self._spooled, self.to)))
        call = WriteCall(
            kind="write",
            action="save",
            module=part.writer(self.to),
            requires=[target.requires],
            plan=str(plan),
            target=str(place),
        )
        step = Step(label, "1x1", (target.framework,) if target.framework else (), save=call)
        ending = self.readers.evaluator.ending(History(plan.name, (step,), Conduct("convert", True, well_formed=True)))
        if ending.outcome.verdict != "pass":
            error = HarnessError if ending.outcome.verdict == "harness-error" else NotConvertedError
            raise error(f"nothing was written, because {label} cannot save it: {ending.outcome.detail}")
        self._memory = max(self._memory, ending.memory)

    def _carry_orbax_details(self, part: Part, place: Path, layout: Arrangement, unchanged: Collection[Path]) -> None:
        for path in (item.path for item in part.sources if item.kind == "orbax"):
            keys = {leaf.stored: leaf.texts for leaf in part.leaves if leaf.item.path == path and leaf.stored}
            orbax_details.carry_types(path, place, keys, self._versions()["jax"])
            if not orbax_details.keeps_devices(path):
                self._notes.append(
                    "The arrays of a mesh are stored as NumPy's, with no devices. Random keys keep theirs"
                )
        if part.item:
            orbax_details.carry_tree_metadata(part.item.path, place, with_rich_types=part.item.path in unchanged)
        if layout.keeps_folders:  # the writer describes its folder as a step, and the source's description follows
            (place / STEP_METADATA).unlink(missing_ok=True)

    def _copy(self, layout: Arrangement, made: Path) -> None:
        for place, file in layout.copies.items():
            (made / place).parent.mkdir(parents=True, exist_ok=True)
            if (made / place).exists() and file not in self.source.markers:
                name = place.as_posix()
                raise UsageError(
                    f"nothing was written, because the format needs the name {name}; give {drop_option([name])}"
                )
            shutil.copyfile(file, made / place, follow_symlinks=not file.is_dir())
        for place, file in layout.copies.items():
            if file in self.source.markers and self.to == "orbax":
                orbax_details.adapt_marker(made / place, self._versions()["orbax-checkpoint"])
        for file in reversed(self.source.markers):  # the inner ones first, since an outer one lists them
            if file.name == CHECKSUMS and (listing := layout.place_of(file)):
                write_checksums(made / listing)

    def _report(self, layout: Arrangement, written: Sequence[Proved], usual: str) -> Iterator[str]:
        leaves, used = [leaf for part in written for leaf in part.leaves], self.readers.used
        count = count_of(sum(leaf.stored is not None for leaf in leaves), "leaf is", "leaves are")
        yield (
            f"CONVERTED: {self.target} is {TARGETS[self.to].title} for {self.stack.label}. It was loaded there, "
            f"and its {count} bit for bit the source's."
        )
        stacks = dict.fromkeys(used[item.path][0].label for item in self.source.items if item.path in used)
        yield "; ".join([f"The source is {self.source.path}, read in {', '.join(stacks)}", *self.source.notes])
        if usual:
            yield f"There, {usual}."
        if (base := layout.place_of(self.source.base)) and base.parts:
            yield f"As in the source, it lies in {self.target / base}"
        if len(sources := layout.parts[0].sources) > 1:
            yield f"It is one state, with a key for each part: {', '.join(first_few([item.name for item in sources]))}"
        lists = {
            "Dropped, as asked": [*self._dropped, *layout.dropped],
            "Copied as they are": [str(p) for p, file in layout.copies.items() if file not in self.source.markers],
            "Left behind": layout.left_behind,
            "Other steps, which were not converted": [step.name for step in self.source.other_steps],
        }
        yield from (f"{title}: {', '.join(first_few(names))}" for title, names in lists.items() if names)
        yield from (*dict.fromkeys(self._notes), *self._ties(layout), *remarks_on(leaves, self.to))
        if any(used[part.item.path][1].recipe.endswith(("allow_list", "trusted")) for part in written):
            yield "It holds more than tensors, so torch.load needs weights_only=False for it"
        if self.renames or self.drops:
            yield "Whether your code asks for these very paths is not proved. To test that, put its load(directory)"
            yield f"in a file and run: {own_load_command(str(self.target), self.stack)}"
        memory = max(self._memory, *(read.memory for _, read in used.values()))
        yield f"No worker used more than {memory / 1e6:,.0f} MB above its idle memory."

    def _ties(self, layout: Arrangement) -> Iterator[str]:
        kept = {leaf.source_path for part in layout.parts for leaf in part.leaves}
        for item in (item for part in layout.parts for item in part.sources):
            for tie in item.ties:
                tied = [path for each in tie if (path := "/".join(filter(None, [item.name, each]))) in kept]
                paths = " and ".join(tied)
                if len(tied) < 2:
                    continue
                if self.to == "torch":
                    yield f"Tied in the source, and in the target: {paths}"
                else:
                    yield f"Tied in the source: {paths}. {TARGETS[self.to].title} holds a copy under each name"


def _nearest_folder(target: Path) -> Path:
    return next(parent for parent in target.absolute().parents if parent.exists())


def _put_in_place(made: Path, target: Path) -> None:
    """Have it on the disk before it gets its name, so that not even a power cut leaves half of it."""
    for path in (*made.rglob("*"), made):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    target.parent.mkdir(parents=True, exist_ok=True)
    check_target(target, None)  # another program may have been quicker
    made.rename(target)
