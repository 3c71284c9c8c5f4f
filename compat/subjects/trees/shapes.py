"""Hypothesis strategies for trees. A hazard that is switched on is sure to appear, and no other does."""

import unicodedata
from collections.abc import Set
from typing import Any

from hypothesis import strategies as st

from compat.model.case import Key, Node
from compat.model.files import revise
from compat.subjects.trees.features import JOINERS
from compat.subjects.trees.values import KEY_WORDS

NAMES = ("params", "dense", "kernel", "bias", "scale", "embed", "mu", "nu", "layer_0", "Conv_1", "head", "count")
KEYS: dict[str, tuple[Key, ...]] = {
    "dotted-keys": ("encoder.layer.0", "h.0.attn", "v1.5", "norm.weight"),
    "slashed-keys": ("mlp/~/linear_0", "block/attn", "layers/0"),
    "digit-keys": ("0", "1", "2", "10", "007"),
    "integer-keys": (0, 1, 2, 10, 7),
    "non-ascii-keys": ("größe", "重み", "слой", "couche d'entrée"),
}
DTYPES = {
    "standard-dtypes": ("float16", "int8", "int16", "uint8", "uint16", "uint32", "bool", "complex64"),
    "64-bit": ("float64", "int64", "uint64", "complex128"),
    "bfloat16": ("bfloat16",),
    "float8": ("float8_e4m3fn", "float8_e5m2"),
    "int4": ("int4", "uint4"),
}
SCALARS = {
    "int": ("0", "7", "-1", str(2**31), str(2**63 - 1), str(-(2**63))),
    "float": ("0.1", "-0.0", "1e-310", "inf", "nan", "3.0"),
    "bool": ("True", "False"),
}
STRINGS = ("adamw", "", "größe 重み", 'two\nlines "quoted" </b>', "12")
CONTAINERS = ("list", "tuple", "namedtuple", "dataclass")
LEAVES = ("0-d", "zero-size", "numpy", "non-contiguous", "numpy-scalar", "scalar", "string", "none", "empty")
SPECIAL = (*LEAVES, "huge-int", "raw-key", "typed-key")
TREE_HAZARDS = (*KEYS, "joined-keys", "respelt-keys", *DTYPES, *CONTAINERS, *LEAVES)
ALIKE = "alike"  # marks the leaves that must get the same placements
MANY = "many"  # and those that are too many to draw placements for
LARGE = Node(dtype="int32", shape=(480, 480), fill="bits")  # random, so that no library can compress it
MANY_LEAVES = 2000


@st.composite
def trees(draw: st.DrawFn, hazards: Set[str]) -> Node:
    """A dict whose first child is an ordinary array. The leaves have no placement yet."""
    names = iter(draw(st.permutations(NAMES)))
    nodes = [draw(_arrays(hazards)), *draw(st.lists(_plain_arrays(), max_size=2))]
    for hazard in sorted(hazards & {"standard-dtypes", "64-bit"}):
        nodes += [draw(_plain_arrays((dtype,))) for dtype in draw(st.permutations(DTYPES[hazard]))[:3]]
    nodes += [draw(_special_leaves(hazard, hazards)) for hazard in sorted(hazards) if hazard in SPECIAL]
    wrappers = [hazard for hazard in sorted(hazards) if hazard in CONTAINERS or hazard in KEYS]
    for wrapper in draw(st.permutations([*wrappers, *["dict"] * draw(st.integers(0, 2))])):
        cut = draw(st.integers(0, len(nodes) - 1))
        keys = draw(st.permutations(KEYS.get(wrapper, NAMES)))
        inside = nodes[cut:][: len(keys)]
        children = tuple(revise(node, key=key) for node, key in zip(inside, keys, strict=False))
        kind: Any = wrapper if wrapper in CONTAINERS else "dict"
        nodes[cut : cut + len(inside)] = [Node(kind=kind, children=children)]
    root = [revise(node, key=next(names)) for node in (draw(_plain_arrays()), *nodes)]
    # Paths that are nearly the same. Their leaves are alike, so that a mix-up cannot trip over a shape.
    if "joined-keys" in hazards:
        twin, outer, inner = revise(draw(_plain_arrays()), text=ALIKE), next(names), next(names)
        root.append(Node(kind="dict", key=outer, children=(revise(twin, key=inner),)))
        root += [revise(twin, key=f"{outer}{joiner}{inner}") for joiner in JOINERS]
    if "respelt-keys" in hazards:
        twin = revise(draw(_plain_arrays()), text=ALIKE)
        root += [revise(twin, key=key) for key in ("Réseau", "réseau", unicodedata.normalize("NFD", "Réseau"))]
    if "tied" in hazards:
        tied = revise(draw(_plain_arrays()), tied=True)
        root += [revise(tied, key=key) for key in ("wte", "lm_head")]
    if "large" in hazards:
        root += [revise(LARGE, key=key) for key in ("table", "projection")]
    if "many-leaves" in hazards:
        experts = tuple(
            Node(key=f"e{n}", dtype="int32", shape=(2,), fill="bits", text=MANY) for n in range(MANY_LEAVES)
        )
        root.append(Node(kind="dict", key="experts", children=experts))
    return Node(kind="dict", children=tuple(root))


def _shapes(least_rank: int = 1) -> st.SearchStrategy[tuple[int, ...]]:
    return st.lists(st.sampled_from((2, 3, 4, 5, 7, 1)), min_size=least_rank, max_size=3).map(tuple)


def _plain_arrays(dtypes: tuple[str, ...] = ("float32", "int32")) -> st.SearchStrategy[Node]:
    return st.builds(
        lambda dtype, shape: Node(dtype=dtype, shape=shape, fill="bits"), st.sampled_from(dtypes), _shapes()
    )


def _arrays(hazards: Set[str]) -> st.SearchStrategy[Node]:
    chosen = tuple(dtype for hazard in sorted(hazards) for dtype in DTYPES.get(hazard, ()))
    return _plain_arrays(chosen) if chosen else _plain_arrays()


@st.composite
def _special_leaves(draw: st.DrawFn, hazard: str, hazards: Set[str]) -> Node:
    array = draw(_arrays(hazards))
    if hazard in ("numpy", "numpy-scalar") and hazards.isdisjoint(DTYPES):
        array = draw(_plain_arrays(("float32", *DTYPES["standard-dtypes"], *DTYPES["64-bit"])))
    match hazard:
        case "0-d":
            return revise(array, shape=(), kind=draw(st.sampled_from(("array", "numpy"))))
        case "zero-size":
            shape = draw(st.permutations((0, *array.shape[1:])))
            return revise(array, shape=tuple(shape), kind=draw(st.sampled_from(("array", "numpy"))))
        case "numpy":
            return revise(array, kind="numpy")
        case "non-contiguous":
            return revise(array, kind="numpy", shape=draw(_shapes(2)), order=draw(st.sampled_from(("F", "strided"))))
        case "numpy-scalar":
            return revise(array, kind="numpy-scalar", shape=())
        case "scalar":
            dtype = draw(st.sampled_from(tuple(SCALARS)))
            return Node(kind="scalar", dtype=dtype, text=draw(st.sampled_from(SCALARS[dtype])))
        case "huge-int":  # the state of NumPy's default generator holds two
            return Node(kind="scalar", dtype="int", text=str(2**70))
        case "string":
            return Node(kind="scalar", dtype="str", text=draw(st.sampled_from(STRINGS)))
        case "empty":
            kind: Any = draw(st.sampled_from(("dict", "list", "tuple", *sorted(hazards & {"namedtuple"}))))
            return Node(kind=kind)
        case "raw-key":
            return Node(kind="raw-key", dtype="uint32", shape=(2,), fill="bits")
        case "typed-key":
            keys = (4,) * draw(st.integers(0, 1))
            return Node(kind="typed-key", dtype=draw(st.sampled_from(tuple(KEY_WORDS))), shape=keys, fill="bits")
    return Node(kind="none")
