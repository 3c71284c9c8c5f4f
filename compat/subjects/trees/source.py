"""Write each side of a case as Python. A worker runs this text and the standalone script holds it, so they agree."""

import functools
import hashlib
import math
import re
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from compat.judge.records import Array, dtype_named, ml_dtypes
from compat.model.case import CONTAINERS, ON_DEVICES, Case, Node, Side, leaves
from compat.model.files import revise
from compat.subjects.trees.variants import even_unit
from compat.worker.messages import Action

BRACKETS = {"dict": ("{", "}"), "list": ("[", "]"), "tuple": ("(", ")")}
CONSTRUCTORS = {"namedtuple": "named_tuple", "dataclass": "registered_dataclass"}
EXTENDED_DTYPE = re.compile(r"bfloat16|float8.*|u?int4")
NEEDS_X64 = ("float64", "int64", "uint64", "complex128")
KEY_WORDS = {"threefry2x32": 2, "rbg": 4}


@dataclass(frozen=True)
class TreeSource:
    text: str  # one function that returns the state to save, or the target to load into
    requires: tuple[str, ...]  # names that not every stack has
    lacks: str = ""  # a dtype that this side's framework does not have at all


@functools.lru_cache(maxsize=2048)
def render(case: Case, action: Action, name: str = "build") -> TreeSource:
    side = case.side(action)
    writer = WRITERS[side.framework](case, action, side)
    tree = case.tree if action == "save" else target_tree(case)
    body = "None" if action == "load" and case.mode == "none" else writer.node(tree, "    ")
    lines = [*writer.preamble(body), f"return {body}"]
    return TreeSource(
        f"def {name}():\n" + "".join(f"    {line}\n" for line in lines), tuple(sorted(writer.requires)), writer.lacks
    )


def target_tree(case: Case) -> Node:
    """Return the tree to load into. A guard spoils the first child of the root, which is an array."""
    if case.guard is None:
        return case.tree
    first, *others = case.tree.children
    if case.guard == "missing-key":
        spoiled = []
    elif case.guard == "extra-key":
        spoiled = [first, revise(first, key="never_saved")]
    elif case.guard == "dtype":
        spoiled = [revise(first, dtype="float16")]
    else:
        change = even_unit(first, case, 0) * (1 if case.guard == "larger" else -1)
        spoiled = [revise(first, shape=(first.shape[0] + change, *first.shape[1:]))]
    return revise(case.tree, children=(*spoiled, *others))


@dataclass
class _Writer:
    case: Case
    action: Action
    side: Side
    requires: set[str] = field(default_factory=set)
    shared: dict[str, str] = field(default_factory=dict)
    lacks: str = ""

    def preamble(self, body: str) -> list[str]:
        uses_mesh = any(re.search(r"\bmesh[,)]", text) for text in (body, *self.shared))
        return [*self.setup(uses_mesh), *(f"{name} = {text}" for text, name in self.shared.items())]

    def setup(self, uses_mesh: bool) -> list[str]:
        raise NotImplementedError

    def array(self, leaf: Node) -> str:
        raise NotImplementedError

    def node(self, node: Node, indent: str) -> str:
        if node.kind not in CONTAINERS:
            text = self.leaf(node)
            return self.shared.setdefault(text, f"tied_{len(self.shared)}") if node.tied else text
        opening, closing = BRACKETS.get(node.kind) or (f"{CONSTRUCTORS[node.kind]}(", ")")
        items = [self.label(node, child) + self.node(child, indent + "    ") for child in node.children]
        lines = "".join(f"\n{indent}    {item}," for item in items)
        return opening + lines + (f"\n{indent}" if items else "") + closing

    def label(self, parent: Node, child: Node) -> str:
        if parent.kind in CONSTRUCTORS:
            if not str(child.key).isidentifier():
                raise ValueError(f"{child.key!r} cannot be a field of a {parent.kind}")
            return f"{child.key}="
        return f"{child.key!r}: " if parent.kind == "dict" else ""

    def leaf(self, leaf: Node) -> str:
        loading = self.action == "load"
        if leaf.kind == "none":
            return "None"
        if leaf.kind == "scalar":
            return _scalar(leaf, loading)
        on_device = leaf.kind in ON_DEVICES and not (loading and self.case.mode == "numpy" and leaf.kind != "typed-key")
        # Every route into torch ends in tensors.
        if on_device or (loading and (self.case.save.framework, self.side.framework) == ("jax", "torch")):
            return self.array(leaf)
        forms = {"C": "{}", "F": "np.asfortranarray({})", "strided": "strided({})"}
        form = "{}[()]" if leaf.kind == "numpy-scalar" else forms["C" if loading else leaf.order]
        return form.format(self.numpy(leaf))

    def numpy(self, leaf: Node) -> str:
        if leaf.is_seeded:
            return f"random_integers({leaf.shape}, seed={leaf.seed}, inverted={self.action == 'load'})"
        values = leaf_values(leaf, wrong=self.action == "load")
        dtype = repr(values.dtype.name)
        if EXTENDED_DTYPE.fullmatch(values.dtype.name):
            self.requires.add(f"jax.numpy.{values.dtype.name}")
            dtype = f"jnp.{values.dtype.name}"
        if not any(values.tobytes()):
            return f"np.zeros({values.shape}, {dtype})"
        if leaf.fill == "count":
            return f"np.array({values.tolist()}, {dtype})"
        return f"from_hex({dtype}, {values.shape}, {values.tobytes().hex()!r})"


class _JaxWriter(_Writer):
    def setup(self, uses_mesh: bool) -> list[str]:
        wide = self.side.x64 and any(
            leaf.kind == "array" and leaf.dtype in NEEDS_X64 for leaf in leaves(self.case.tree)
        )
        axes = dict(zip(self.side.axes, self.side.mesh, strict=False))
        mesh = f"mesh = jax_mesh({axes}{f', {list(self.side.order)}' if self.side.order else ''})"
        setting = f'jax.config.update("jax_enable_x64", {wide})'
        return [setting, mesh] if uses_mesh else [setting]

    def array(self, leaf: Node) -> str:
        placement = getattr(leaf, self.action)
        sharding = "one_device()"
        if placement is not None:
            names = [tuple(self.side.axes[axis] for axis in axes) for axes in placement]
            sharding = f"over({', '.join(['mesh', *(repr(n[0] if len(n) == 1 else n or None) for n in names)])})"
        array = f"put({self.numpy(leaf)}, {sharding})"
        is_abstract = self.action == "load" and self.case.mode != "concrete"
        if leaf.kind == "typed-key":
            self.requires.add("jax.random.wrap_key_data")
            array = f"jax.random.wrap_key_data({array}, impl={leaf.dtype!r})"
            return f"abstract({array})" if is_abstract else array
        if is_abstract:
            dtype = f"jnp.{leaf.dtype}" if EXTENDED_DTYPE.fullmatch(leaf.dtype) else repr(leaf.dtype)
            return f"jax.ShapeDtypeStruct({leaf.shape}, {dtype}, sharding={sharding})"
        return array


class _TorchWriter(_Writer):
    def setup(self, uses_mesh: bool) -> list[str]:
        return [f"mesh = torch_mesh({', '.join(map(str, self.side.mesh))})"] if uses_mesh else []

    def whole(self, leaf: Node) -> str:
        if leaf.is_seeded:
            return f"torch.from_numpy({self.numpy(leaf)})"
        values = leaf_values(leaf, wrong=self.action == "load")
        dtype = f"torch.{values.dtype.name}"
        self.requires.add(dtype)
        self.lacks = leaf.dtype if leaf.dtype in ("int4", "uint4") else self.lacks
        if not values.size:  # torch 2.4 cannot fill an empty float8 tensor with zeros
            return f"torch.empty({values.shape}, dtype={dtype})"
        if not any(values.tobytes()):
            return f"torch.zeros({values.shape}, dtype={dtype})"
        if leaf.fill == "count" and values.dtype.kind in "fi" and values.itemsize > 1:
            return f"torch.tensor({values.tolist()}, dtype={dtype})"
        return f"tensor_from_hex({dtype}, {values.shape}, {values.tobytes().hex()!r})"

    def array(self, leaf: Node) -> str:
        tensor = self.whole(leaf)
        if (placement := getattr(leaf, self.action)) is None:
            order = leaf.order if self.action == "save" else "C"
            return {"C": "{}", "F": "column_major({})", "strided": "every_second({})"}[order].format(tensor)
        split = {axis: dimension for dimension, axes in enumerate(placement) for axis in axes}
        return f"distribute({tensor}, mesh, {', '.join(str(split.get(axis)) for axis in range(len(self.side.mesh)))})"


WRITERS: dict[str, type[_Writer]] = {"jax": _JaxWriter, "torch": _TorchWriter}


def _scalar(leaf: Node, wrong: bool) -> str:
    if leaf.dtype == "str":
        return repr(f"{leaf.text}?" if wrong else leaf.text)
    if leaf.dtype == "bool":
        return repr((leaf.text == "True") != wrong)
    if leaf.dtype == "int":
        return repr(int(int(leaf.text) == 0) if wrong else int(leaf.text))
    number = float(struct.pack("d", float(leaf.text)) == bytes(8)) if wrong else float(leaf.text)
    return repr(number) if math.isfinite(number) else f"float({str(number)!r})"


def leaf_values(leaf: Node, wrong: bool = False) -> Array:
    """Return a leaf's values. They follow from its seed alone, whatever the version of NumPy.

    With `wrong`, every element differs from the right one, so a load that does nothing cannot pass.
    """
    dtype, shape = dtype_named("uint32" if leaf.kind == "typed-key" else leaf.dtype), leaf.shape
    if leaf.kind == "typed-key":
        shape = (*shape, KEY_WORDS[leaf.dtype])
    size = math.prod(shape)
    if leaf.fill == "count":
        top = 7 if dtype.itemsize == 1 else 100
        counts = np.zeros(size) if wrong else (10 * leaf.seed + np.arange(size)) % top + 1
        return counts.astype(dtype).reshape(shape)
    stream = hashlib.shake_128(str(leaf.seed).encode()).digest(size * dtype.itemsize)
    raw = np.frombuffer(stream, np.uint8).reshape(size, dtype.itemsize).copy()
    # At most every third element is an edge value, so that the others still tell the shards apart.
    edges = np.roll(_edge_values(dtype), -leaf.seed, axis=0)[: size // 3]
    raw[1 : 3 * len(edges) : 3] = edges
    mask = {"bool": 0x01, "int4": 0x0F, "uint4": 0x0F}.get(dtype.name, 0xFF)
    return ((~raw if wrong else raw) & mask).view(dtype).reshape(shape)


@functools.cache
def _edge_values(dtype: np.dtype[Any]) -> Array:
    """Return, as rows of bytes, the ends of an integer's range, or -0.0, infinities, a subnormal and NaNs."""
    if dtype.name == "bool":
        return np.zeros((0, 1), np.uint8)
    if "int" in dtype.name:
        limits = ml_dtypes().iinfo(dtype)
        return np.array([limits.min, limits.max], dtype).view(np.uint8).reshape(2, -1)
    real = np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
    bits = np.array([-0.0, np.inf, -np.inf, np.nan, 0.0, np.inf]).astype(real).view(f"u{real.itemsize}")
    bits[3:] |= 1
    return np.repeat(bits, dtype.itemsize // real.itemsize).view(np.uint8).reshape(6, -1)
