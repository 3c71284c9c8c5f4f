"""The flow of `convert`: spool the source, write it beside the target, prove that, and only then give it its name."""

import json
import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compat.model.errors import CompatError, HarnessError, UsageError
from compat.model.history import Conduct, History, Step
from compat.processes.scratch import scratch_folder
from compat.report.checked import own_load_command
from compat.stacks.catalog import Stack
from compat.subjects.checkpoints.contents import Leaf, Rename, by_path, idle_renames
from compat.subjects.checkpoints.identified import DamageError, Identified, counted
from compat.subjects.checkpoints.inventory import Inventory, take_inventory
from compat.subjects.checkpoints.recipes import Keeping
from compat.subjects.checkpoints.targets import TARGETS, Format, changes_of_form, misfit, orbax_folders, planned
from compat.worker.messages import WriteCall
from compat.worker.spooled import INDEX, Spooled
from compat.workflows.compare import Comparer
from compat.workflows.reading import Readers, UnreadableError

SHOWN = 12
# By an item's path and a leaf's stored keys, where its value lies.
Sources = dict[tuple[Path, tuple[str, ...]], Spooled]


class NotConvertedError(CompatError):
    """The library did not write it, or did not give back what was written."""

    status = 1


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
    notes: list[str] = field(default_factory=list)
    memory: int = 0  # the highest peak of a worker, above its idle size

    def run(self) -> Iterator[str]:
        """Yields the report, once it is all done."""
        title, framework = TARGETS[self.to].title, TARGETS[self.to].framework
        is_other = framework and self.stack.framework not in (None, framework)  # known before it is built
        if is_other or framework not in (None, *self.readers.environment(self.stack).frameworks):
            raise UsageError(f"{title} needs {framework}, which the stack {self.stack.label} does not hold")
        with scratch_folder(_nearest_folder(self.target)) as scratch:
            self._check_room(scratch)
            leaves, sources = self._read(scratch)
            made = scratch / "made" / self.target.name
            base = made / orbax_folders(self.source, self.target) if self.to == "orbax" else made
            parts = self._parts(leaves, base)
            for number, (place, part) in enumerate(parts.items()):
                is_json = place != base and part[0].item.kind == "json"
                self._write(part, sources, place, scratch / f"plan-{number}.json", is_json)
            # The paths of an item that is alone do not start with its name.
            self._prove(leaves if len(parts) > 1 else next(iter(parts.values())), made)
            self._copy_side_files(base)
            _put_in_place(made, self.target)
        reads = [self.readers.used[item.path] for item in self.source.items if item.path in self.readers.used]
        yield (
            f"CONVERTED: {self.target} is {title} for {self.stack.label}. It was loaded there, and its "
            f"{counted(len(leaves), 'leaf is', 'leaves are')} bit for bit the source's."
        )
        stacks = ", ".join(dict.fromkeys(stack.label for stack, _ in reads))
        yield "; ".join([f"The source is {self.source.path}, read in {stacks}", *self.source.notes])
        if base != made:
            yield f"As in the source, it lies in {self.target / base.relative_to(made)}"
        yield from (*self.notes, *changes_of_form(leaves, self.to))
        if self.renames or self.drops:
            yield "Whether your code asks for these very paths is not proved. To test that, put its load(directory)"
            yield f"in a file and run: {own_load_command(str(self.target), self.stack)}"
        memory = max(self.memory, *(read.memory for _, read in self.readers.used.values()))
        yield f"No worker used more than {memory / 1e6:,.0f} MB above its idle memory."

    def _check_room(self, scratch: Path) -> None:
        needed, free = 2 * sum(item.size for item in self.source.items), shutil.disk_usage(scratch).free
        if needed > free:
            raise UsageError(f"converting needs {needed:,} bytes beside {self.target}, and {free:,} are free")

    def _is_dropped(self, path: str) -> bool:
        return any(pattern.search(path) for pattern in self.drops)

    def _read(self, scratch: Path) -> tuple[list[Leaf], Sources]:
        sources: Sources = {}
        leaves, dropped = [], []
        for number, item in enumerate(self.source.items):
            if item.is_one_shard:
                raise UsageError(f"{item.path} holds only one rank's part of each tensor; save with DCP to convert it")
            if item.untrusted and not self.readers.trust and item.name:
                if not self._is_dropped(item.name):
                    raise UsageError(
                        f"{item.path} was not read: {item.untrusted}. Give --trust, or leave it out with "
                        f"--drop {shlex.quote(f'^{re.escape(item.name)}$')}"
                    )
                dropped.append(item.name)
                continue
            folder = scratch / f"spool-{number}"
            leaves += self.readers.leaves(item, self.read_in, Keeping("spool", folder))
            spooled = {"/".join(each["keys"]): each for each in json.loads((folder / INDEX).read_text())}
            sources |= {(item.path, tuple(each["keys"])): each for each in spooled.values()}
            for tie in item.ties:
                self._tie(item, [spooled[path] for path in tie if path in spooled], sources)
        dropped += [leaf.path for leaf in leaves if self._is_dropped(leaf.path)]
        leaves = [leaf for leaf in leaves if not self._is_dropped(leaf.path)]
        self.notes += idle_renames(leaves, self.renames)
        renamed = list(by_path(leaves, self.renames).values())
        self._refuse_misfits(
            {old.path: why for old, new in zip(leaves, renamed, strict=True) if (why := misfit(new, self.to))}
        )
        if not renamed:
            raise UsageError("--drop leaves nothing to convert")
        if dropped:
            self.notes.append(f"Dropped, as asked: {_some(dropped, ', ')}")
        return renamed, sources

    def _tie(self, item: Identified, tied: Sequence[Spooled], sources: Sources) -> None:
        paths = " and ".join("/".join(filter(None, [item.name, *each["keys"]])) for each in tied)
        if self.to == "torch":
            sources |= {(item.path, tuple(each["keys"])): tied[0] for each in tied}
            self.notes.append(f"Tied in the source, and in the target: {paths}")
        else:
            self.notes.append(f"Tied in the source: {paths}. {TARGETS[self.to].title} holds a copy under each name")

    def _refuse_misfits(self, misfits: Mapping[str, str]) -> None:
        if misfits:
            lines = _some([f"{path or 'the state'}: {why}" for path, why in misfits.items()], "\n  ")
            pattern = "REGEX" if len(misfits) > SHOWN else f"^({'|'.join(map(re.escape, misfits))})$"
            raise UsageError(
                f"nothing was written, because {TARGETS[self.to].title} cannot hold "
                f"{counted(len(misfits), 'leaf', 'leaves')}:\n  {lines}\n"
                f"Choose another format, or leave them out with --drop {shlex.quote(pattern)}"
            )

    def _parts(self, leaves: Sequence[Leaf], made: Path) -> dict[Path, list[Leaf]]:
        """An Orbax step with several items stays one, so that a manager can restore it."""
        if self.to == "safetensors" and made.suffix != ".safetensors":
            return {made / "model.safetensors": list(leaves)}
        names = {item.name for item in self.source.items if item.kind in ("orbax", "json") and "/" not in item.name}
        is_step = len(names) > 1 and names == {each.name for each in self.source.items}
        if self.to != "orbax" or not is_step or any(leaf.keys[0][1] != leaf.item.name for leaf in leaves):
            return {made: list(leaves)}
        parts = defaultdict(list)
        for leaf in leaves:
            parts[made / leaf.item.name].append(replace(leaf, keys=leaf.keys[1:]))
        return parts

    def _write(self, leaves: Sequence[Leaf], sources: Sources, place: Path, plan: Path, is_json: bool) -> None:
        target, label, item = TARGETS[self.to], self.stack.label, leaves[0].item
        (place if is_json else place.parent).mkdir(parents=True, exist_ok=True)
        own = planned(leaves, {leaf: sources[leaf.item.path, leaf.stored] for leaf in leaves}, self.to)
        plan.write_text(json.dumps(own))
        call = WriteCall(
            kind="write",
            action="save",
            module="json_file" if is_json else target.writer,
            requires=[target.requires],
            plan=str(plan),
            target=str(place / item.path.name if is_json else place),
            notes=self._header_notes(),
        )
        step = Step(label, "1x1", (target.framework,) if target.framework else (), save=call)
        ending = self.readers.evaluator.ending(History(plan.name, (step,), Conduct("convert", True, well_formed=True)))
        if ending.outcome.verdict != "pass":
            error = HarnessError if ending.outcome.verdict == "harness-error" else NotConvertedError
            raise error(f"nothing was written, because {label} cannot save it: {ending.outcome.detail}")
        self.memory = max(self.memory, ending.memory)

    def _header_notes(self) -> dict[str, str]:
        """transformers refuses a safetensors file that does not say `format`."""
        notes = {k: v for item in self.source.items if item.kind == "safetensors" for k, v in item.settings.items()}
        if self.to != "safetensors" and (left := [f"{k}={v[:40]}" for k, v in notes.items() if k != "format"]):
            self.notes.append(f"Only safetensors has a place for the notes in its header: {_some(left, ', ')}")
        return {"format": "pt", **notes}

    def _prove(self, leaves: Sequence[Leaf], made: Path) -> None:
        comparer = Comparer(self.readers, [self.stack])
        try:
            written = take_inventory(made)
            written.require_whole()
            found = comparer.of_leaves(by_path(leaves), by_path(comparer.leaves(written)))
        except (DamageError, UnreadableError) as error:
            told = str(error).replace(str(made), "what it saved")
            raise NotConvertedError(f"nothing was written, because of {self.stack.label}: {told}") from error
        if not found.is_same:
            lines = _some([line.strip() for line in found.details()], "\n  ")
            raise NotConvertedError(
                f"nothing was written, because {self.stack.label} does not give back (B) what it saved (A):\n  {lines}"
            )
        if any(self.readers.used[item.path][1].recipe.endswith(("allow_list", "trusted")) for item in written.items):
            self.notes.append("It holds more than tensors, so torch.load needs weights_only=False for it")

    def _copy_side_files(self, made: Path) -> None:
        """Such as config.json. Those in other folders belong to the run, or to the source's own format."""
        source, copied, left = self.source, [], self.source.beyond_leaves()
        for file in (*source.side_files, *source.unread):
            is_beside = made.is_dir() and file.is_file() and file.parent == source.base
            if is_beside and not (made / file.name).exists() and not _is_of_a_format(file):
                copied.append(shutil.copyfile(file, made / file.name).name)
            else:
                left.append(str(file.relative_to(source.path)))
        titles = {"Copied as they are": copied, "Not carried over": left}
        self.notes += [f"{title}: {_some(names, ', ')}" for title, names in titles.items() if names]


def _is_of_a_format(file: Path) -> bool:
    return file.suffix == ".distcp" or file.name.endswith(".index.json")


def _some(texts: Sequence[str], separator: str) -> str:
    return separator.join([*texts[:SHOWN], *[f"and {len(texts) - SHOWN:,} more"] * bool(texts[SHOWN:])])


def _nearest_folder(target: Path) -> Path:
    return next(parent for parent in target.absolute().parents if parent.exists())


def _put_in_place(made: Path, target: Path) -> None:
    """On the disk before it has its name, so that not even a power cut leaves half of it."""
    for path in (*made.rglob("*"), made):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    target.parent.mkdir(parents=True, exist_ok=True)
    check_target(target, None)  # another program may have been quicker
    made.rename(target)
