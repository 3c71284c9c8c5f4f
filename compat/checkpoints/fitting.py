"""Turn leaves into what a format will hold of them, and note each change on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.version import Version

from compat.checkpoints.changes import (
    LIKE_A_DICT,
    Change,
    is_array,
    module_versions,
    name_of,
    special_traits,
)
from compat.checkpoints.contents import (
    AS_NAME,
    AS_TEXT,
    PLAIN_DICT,
    POSITIONS,
    Branch,
    Container,
    Key,
    Leaf,
    branches_of,
    leaves_under,
    path_of,
    tree_of,
)
from compat.checkpoints.conventions import conventional_children, literal_of
from compat.checkpoints.module_versions import NEEDS_A_VERSION, renamed_modules
from compat.checkpoints.targets import TARGETS, Format
from compat.worker.records import ValueRecord

# The first releases of Orbax that store a typed random key, and that tell an empty tuple from None.
ORBAX_RANDOM_KEYS, ORBAX_EMPTY_TUPLES = Version("0.11.7"), Version("0.7.0")
# The first releases of torch whose DCP takes every dict apart, and that also load one which was stored whole.
DCP_FLATTENS, DCP_LOADS_EITHER = Version("2.4"), Version("2.5")
TEXT_KEYS = ("str", AS_TEXT, AS_NAME)
NONE = ValueRecord(kind="value", type="NoneType", text="None")


@dataclass
class Fitting:
    """Fits each part of one conversion, and gathers what changes."""

    to: Format
    versions: Mapping[str, Version]  # of the packages that write
    changes: list[Change] = field(default_factory=list)
    with_digit_keys: list[str] = field(default_factory=list)  # the source's paths of dicts whose keys may be integers

    def fitted(self, leaves: Sequence[Leaf], prefix: tuple[Key, ...]) -> Branch | Leaf:
        """Return the tree of one part. `prefix` only goes before the paths by which the changes are named."""
        tree = tree_of(map(self._nested, leaves))
        pickled = {tree} if self.to == "torch" else set()
        conventional: set[Branch] = set()
        for keys, branch in branches_of(tree, prefix):
            self._settle(branch, path_of(keys))
            if branch in pickled or (branch is not tree and self._is_one_entry(branch.container)):
                pickled |= {child for _, child in branch.children.values()}
                self._refuse_to_guess(branch, keys)
            else:
                conventional |= {child for child, _ in conventional_children(branch) if self._comes_back(child)}
                self._flatten(branch, keys, is_known=branch in conventional)
            for text, (key, child) in branch.children.items():
                if isinstance(child, Leaf):
                    branch.children[text] = key, self._leaf(child, path_of((*keys, key)))
        self._note_lost_versions(leaves, list(leaves_under(tree)))
        by_rank = (
            leaf for leaf in leaves if leaf.item.nesting and leaf.stored and leaf.stored[0] not in leaf.item.nesting
        )
        if self.to == "dcp" and (leaf := next(by_rank, None)):
            self._note("keys", leaf.path, "each rank saved values of its own, which would be put under keys rank_N")
        return tree

    def _is_one_entry(self, container: Container) -> bool:
        """DCP stores a tuple as one pickle, which keeps all that is in it. So did torch 2.3 a dict without tensors."""
        if self.to != "dcp":
            return False
        return "tuple" in container.base or (container.is_one_entry and self.versions["torch"] >= DCP_LOADS_EITHER)

    def _nested(self, leaf: Leaf) -> Leaf:
        """JAX code flattens a tree into names with a /, so those become a tree again in Orbax."""
        if self.to != "orbax" or not leaf.has_flat_name or not any("/" in text for text in leaf.texts):
            return leaf
        return replace(leaf, keys=tuple(Key(AS_NAME, text) for text in leaf.path.split("/")))

    def _settle(self, branch: Branch, path: str) -> None:
        """After --drop and --rename, a container stays what it was only if its keys still fit it."""
        container, keys = branch.container, branch.keys
        is_renamed = any(key.renamed_from is not None for key in keys)
        if container.base in ("list", "tuple"):
            fits = {key.text for key in keys if key.kind in POSITIONS} == set(map(str, range(len(keys))))
        else:
            fits = container.base == "dict" or (len(keys) == container.size and not is_renamed)
        if not fits and not is_renamed:
            self._note("containers", path, f"a {name_of(container)} with a part left out would become a dict")
        if not fits:
            branch.container = PLAIN_DICT
        if branch.container.base in ("list", "tuple"):
            branch.children = dict(sorted(branch.children.items(), key=lambda child: int(child[0])))
        else:
            _give_kind(branch, [key for key in keys if key.kind in POSITIONS], "str")
        if container.versions and is_renamed:
            own = [(key.renamed_from or key.text, key.text) for key in keys if key.container is container]
            names = renamed_modules(container.versions, own)
            branch.container = replace(
                container,
                old_module_names=names,
                versions={new: container.versions[old] for new, old in names.items()},
                versions_that_matter={
                    new: container.versions[old] for new, old in names.items() if old in container.versions_that_matter
                },
            )

    def _refuse_to_guess(self, branch: Branch, keys: Sequence[Key]) -> None:
        if doubtful := next((key for key in branch.keys if not isinstance(literal_of(key), str)), None):
            what = f"the source stores the key {doubtful.text} as text, whatever it was, and it would stay text"
            self._note("keys", path_of(keys), what)
            if type(literal_of(doubtful)) is int:
                self.with_digit_keys.append(doubtful.container.source_path)
        _give_kind(branch, [key for key in branch.keys if key.kind in TEXT_KEYS], "str")

    def _comes_back(self, branch: Branch) -> bool:
        """Under an integer key, `dcp.load` fills only tensors. A schedule has its milestones from the code anyway."""
        are_tensors = all(map(is_array, leaves_under(branch)))
        is_from_dcp = next(leaves_under(branch)).item.kind == "dcp"
        return self.to != "dcp" or is_from_dcp or are_tensors or branch.container.type == "Counter"

    def _flatten(self, branch: Branch, keys: Sequence[Key], is_known: bool) -> None:
        """Leave what a format with only dicts, lists and text keys can say."""
        container, path, title = branch.container, path_of(keys), TARGETS[self.to].title
        base: Literal["list", "dict"] = "list" if container.base in ("list", "tuple") else "dict"
        typed = [key for key in branch.keys if key.kind not in (*TEXT_KEYS, *POSITIONS)]
        if typed and not is_known:
            self._note("keys", path, f"its {typed[0].kind} key {typed[0].text} would become text")
        if self.to == "orbax" and (key := next((k for k in branch.keys if k.kind == AS_NAME and k.text == "0"), None)):
            self._note("keys", path, f"the source does not say whether {key.text} is a key or a place in a list")
        if name_of(container) not in (*LIKE_A_DICT, "list") and not is_known:
            self._note("containers", path, f"a {name_of(container)} would become a {base}")
        elif container.attributes:
            self._note("containers", path, f"{title} has no place for the attributes of a {name_of(container)}")
        if self.to != "dcp":
            branch.container = Container(base)
            _give_kind(branch, branch.keys, "InList" if base == "list" else AS_TEXT)
            return
        # DCP makes text of the keys itself, but torch 2.3 stores a dict without tensors whole, with the keys it has.
        branch.container = replace(container, is_one_entry=False) if is_known else Container(base)
        if self.versions["torch"] < DCP_FLATTENS and not any(map(is_array, leaves_under(branch))):
            self._refuse_to_guess(branch, keys)

    def _leaf(self, leaf: Leaf, path: str) -> Leaf:
        record, orbax = leaf.record, self.versions["orbax-checkpoint"] if self.to == "orbax" else None
        if leaf.generator and not (orbax and orbax >= ORBAX_RANDOM_KEYS):
            self._note("types", path, "a typed random key would become its uint32 data, for jax.random.wrap_key_data")
            return replace(leaf, generator="")
        if record["kind"] == "array" and self.to != "torch":
            if special_traits(record):
                self._note("types", path, "a tensor would lose its class or its attributes")
            elif record.get("trainable") and self.to != "dcp":  # which loads into the tensors that the code made
                self._note("types", path, "a tensor that requires a gradient would become one that does not")
            return replace(leaf, record={**record, "traits": {}})
        is_tuple = record["kind"] == "container" and record["ordered"]
        if orbax and is_tuple and (record["type"] != "tuple" or orbax < ORBAX_EMPTY_TUPLES):
            self._note("containers", path, f"an empty {record['type']} would become None")
            return replace(leaf, record=NONE)
        return leaf

    def _note_lost_versions(self, before: Sequence[Leaf], after: Sequence[Leaf]) -> None:
        now = {leaf.path: list(module_versions(leaf.keys).values()) for leaf in after}
        for leaf in before:
            old = module_versions([replace(key, text=key.renamed_from or key.text) for key in leaf.keys])
            for module, entry in old.items() if list(old.values()) != now[leaf.path] else ():
                self._note("versions", module, f"its _metadata {entry}, which load_state_dict reads, would be lost")
            if self.to == "torch" and leaf.item.kind == "dcp" and any(map(NEEDS_A_VERSION.fullmatch, leaf.texts)):
                what = "a module for quantization loads wrongly without its _metadata, which DCP does not store"
                self._note("versions", leaf.path, what)

    def _note(self, kind: Literal["keys", "containers", "types", "versions"], path: str, text: str) -> None:
        self.changes.append(Change(kind, path, text))


def _give_kind(branch: Branch, keys: Sequence[Key], kind: str) -> None:
    branch.children |= {key.text: (replace(key, kind=kind), branch.children[key.text][1]) for key in keys}
