"""Keep what sweeps have resolved, saved and measured, under keys made of what decides each outcome."""

import ast
import datetime
import functools
import itertools
import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.version import Version

from compat.engine.journal import OutcomeLog
from compat.judge.errors import failure_outcome
from compat.model.errors import UsageError
from compat.model.files import id_of, write_text
from compat.model.history import Checkpoint, Step
from compat.model.results import StackInfo
from compat.model.verdicts import Outcome
from compat.processes.pool import default_jobs, in_threads
from compat.processes.scrub import scrub
from compat.stacks import uv
from compat.stacks.catalog import Stack
from compat.stacks.environments import folder_name
from compat.stacks.releases import Release
from compat.stacks.uv import find_python
from compat.subjects.excerpt import Excerpt
from compat.subjects.kept import MANIFEST, read_kept, write_kept
from compat.subjects.subject import Subject
from compat.worker.messages import Action, Call
from compat.worker.records import RECORD_FORMAT

# Raise this when a change to the worker or the judge can give an archived pair another verdict or other symptoms.
# All is then measured again. A new RECORD_FORMAT has the same effect.
JUDGING_VERSION = 2
REQUIREMENTS = "requirements.json"


@dataclass(frozen=True, eq=False)
class Member:
    """A member of a sweep is a resolved stack: a release, or a named or mixed stack that a finding needs."""

    stack: Stack
    resolution: uv.Resolution
    release: Release | None = None
    error: str = ""  # why it does not resolve

    @property
    def label(self) -> str:
        return self.stack.label

    @property
    def version(self) -> str:
        return str(self.release and self.release.version)

    @property
    def order(self) -> tuple[str, Version, str]:
        """Return its place in a tour. Neighbours in time have the most packages in common."""
        return str(self.stack.cutoff), Version(self.version if self.release else "0"), self.label

    @functools.cached_property
    def key(self) -> str:
        return id_of(json.dumps([self.stack.python, sorted(self.resolution.versions.items()), self.error]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Member) and (self.key, self.label) == (other.key, other.label)

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def info(self) -> StackInfo:
        return StackInfo(python=self.stack.python, packages=self.resolution.versions)


def resolve_member(stack: Stack, release: Release | None, locks: Path, near: Mapping[str, str] | None = None) -> Member:
    """Resolve a stack without building it. The versions of a day that is over are kept in the folder `locks`.

    The packages of `near` keep those versions unless the stack's pins rule them out.
    """
    asked = [stack.model_dump_json(), stack.locked_versions, uv.sources(), *([sorted(near.items())] if near else ())]
    file = locks / f"{id_of(json.dumps(asked))}.json"
    if file.is_file():
        versions, size, *error = json.loads(file.read_text())
        return Member(stack, uv.Resolution(versions, size), release, *error)
    try:
        found = uv.resolve(stack, find_python(stack.python)) if near is None else uv.nearest_resolution(stack, near)
        member = Member(stack, found, release)
    except uv.BrokenStackError as refusal:
        member = Member(stack, uv.Resolution({}, 0), release, scrub(str(refusal)))
    if str(stack.cutoff) < datetime.datetime.now(datetime.UTC).isoformat():
        write_text(file, json.dumps([member.resolution.versions, member.resolution.download_bytes, member.error]))
    return member


def resolve_members(stacks: Iterable[tuple[Stack, Release | None]], locks: Path) -> list[Member]:
    return list(in_threads(lambda pair: resolve_member(*pair, locks), stacks, default_jobs()))


class Archive:
    """Each member has a folder. An outcome lies with its later release, so a release holds its row and column."""

    def __init__(self, root: Path, writer: str = "all") -> None:
        """Give each `writer` its own files, so that the archives of several shards can be copied into one."""
        self.root, self.folder, self._writer = root, root / f"record{RECORD_FORMAT}-judging{JUDGING_VERSION}", writer
        self._log = OutcomeLog(self.folder.glob("*/outcomes-*.jsonl"))

    def outcome(self, subject: Subject, saver: Member, loader: Member) -> Outcome | None:
        if error := saver.error or loader.error:  # as in a run, this outranks what the save came to
            return failure_outcome("broken-stack", error)
        saved = self._log.get(save_key(subject, saver))
        return saved if saved and saved.verdict != "pass" else self._log.get(_load_key(subject, saver, loader))

    def has_checkpoint(self, subject: Subject, saver: Member) -> bool:
        return (self._kept(subject, saver) / MANIFEST).is_file()

    def checkpoint(self, subject: Subject, saver: Member) -> Checkpoint:
        try:
            return read_kept(self._kept(subject, saver), subject.conduct.well_formed)[1]
        except UsageError as error:
            raise UsageError(f"{error}. Delete that folder, and the sweep will save it again") from error

    def add_save(self, subject: Subject, saver: Member, outcome: Outcome, saved: Checkpoint | None) -> None:
        if saved:
            folder = self._kept(subject, saver)
            shutil.rmtree(folder.parent, ignore_errors=True)
            write_kept(saved, folder, saver.label, saver.info, subject.topology("save"))
        self._add(saver, save_key(subject, saver), outcome)

    def add_load(self, subject: Subject, saver: Member, loader: Member, outcome: Outcome) -> None:
        releases = [member for member in (saver, loader) if member.release]
        owner = max(releases, key=lambda member: member.release.version if member.release else 0, default=loader)
        self._add(owner, _load_key(subject, saver, loader), outcome)

    def requirements(self, member: Member) -> dict[str, str]:
        """Return what a member's release asks of other libraries, if it was ever installed."""
        file = self._folder_of(member) / REQUIREMENTS
        return dict(json.loads(file.read_text())) if file.is_file() else {}

    def add_requirements(self, member: Member, requirements: Mapping[str, str]) -> None:
        write_text(self._folder_of(member) / REQUIREMENTS, json.dumps(requirements))

    def keep_within(self, budget: float) -> None:
        """If room runs short, delete what other judging versions measured."""
        if (room := budget - _size(self.root)) < budget / 2:
            for other in {file.parents[1] for file in self.root.glob("*/*/outcomes-*.jsonl")} - {self.folder}:
                shutil.rmtree(other)
            room = budget - _size(self.root)
        if room < 0:
            raise UsageError(f"the archive alone takes {(budget - room) / 1e9:.2f} GB; raise --disk to go on")

    def _add(self, owner: Member, key: str, outcome: Outcome) -> None:
        self._log.add(self._folder_of(owner) / f"outcomes-{self._writer}.jsonl", key, outcome)

    def _kept(self, subject: Subject, saver: Member) -> Path:
        # A pickle holds the names of modules. So after a rename the outcomes stay, but a new load needs a new save.
        place = Path(id_of(save_key(subject, saver)), _names_key(subject))
        own = self._folder_of(saver) / place
        # Two axes can meet in one stack, whose checkpoint then lies with the release that came first.
        return own if own.exists() else next(self.folder.glob(f"*/{place}"), own)

    def _folder_of(self, member: Member) -> Path:
        return self.folder / folder_name(member.label).replace("__", "_")


def save_key(subject: Subject, saver: Member) -> str:
    """Return a key that subjects share if they differ only in how they are loaded."""
    return f"{saver.key} {_step_key(subject, 'save')}"


def _load_key(subject: Subject, saver: Member, loader: Member) -> str:
    return f"{save_key(subject, saver)} {loader.key} {_step_key(subject, 'load')}"


@functools.cache
def _step_key(subject: Subject, action: Action) -> str:
    def describe(step: Step | None) -> object:
        if not step:
            return None
        calls = [_without_paths(call) for call in (step.save, step.load) if call]
        return [step.topology, step.frameworks, calls, describe(step.control)]

    saving, loading = subject.history("", "").steps
    # A generated tree has no files. Its script holds the code that builds it, and the calls of its format.
    files = subject.files() or {"tree.py": "\n".join(subject.script(Excerpt()).definitions)}
    return id_of(json.dumps([describe(saving if action == "save" else loading), code_key(files)], sort_keys=True))


@functools.cache
def _names_key(subject: Subject) -> str:
    return id_of(json.dumps(sorted(subject.files())))


def _without_paths(call: Call) -> dict[str, object]:
    paths = ("module", "import_path", "matrix") if call["kind"] == "scenario" else ()
    return {name: value for name, value in call.items() if name not in paths}


def code_key(files: Mapping[str, str]) -> str:
    """Hash a main file and its modules, so that comments, docstrings, layout and the files' names do not count."""
    modules = {name: PurePosixPath(name).parts[0].removesuffix(".py") for name in files}
    unnamed = dict.fromkeys(modules.values(), "")
    by_content = {modules[name]: _hash_module(text, unnamed) for name, text in files.items()}
    hashes = [_hash_module(text, by_content) for text in files.values()]
    # Within a package, a file's name says what it is imported as.
    inner = sorted((name.partition("/")[2], each) for name, each in zip(files, hashes, strict=True))
    return id_of(json.dumps([hashes[0], inner]))


def _hash_module(text: str, own: Mapping[str, str]) -> str:
    """Hash a module's code, with `own[name]` in the place of the name of each of the subject's own modules."""
    tree, bound = ast.parse(text), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
        elif isinstance(node, ast.ImportFrom) and node.module and node.module in own:
            node.module = f"own_{own[node.module]}"
        elif isinstance(node, ast.Import):
            for alias in (alias for alias in node.names if alias.name in own):
                bound |= set() if alias.asname else {alias.name}
                alias.name = f"own_{own[alias.name]}"
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in bound:
            node.id = f"own_{own[node.id]}"
    # A new name can change the alphabetical order of the imports.
    runs = itertools.groupby(map(ast.unparse, tree.body), lambda line: line.startswith(("import own_", "from own_")))
    return id_of(json.dumps([sorted(lines) if is_own else list(lines) for is_own, lines in runs]))


def _size(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))
