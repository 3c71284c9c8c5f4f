"""List what is generated for each pair of frameworks: hazards, formats, load modes and topologies."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import get_args

from compat.model.case import TREE_FORMATS, Guard, Key, format_named
from compat.model.runtimes import RUNTIMES, Mode
from compat.model.topology import Topology, processes

Options = tuple[tuple[str, bool | str], ...]
GUARDS = get_args(Guard)

# These hazards change the tree itself.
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
CONTAINER_HAZARDS = ("list", "tuple", "namedtuple", "dataclass")
LEAVES = ("0-d", "zero-size", "numpy", "non-contiguous", "numpy-scalar", "scalar", "string", "none", "empty")
SPECIAL_LEAVES = (*LEAVES, "huge-int", "raw-key", "typed-key")
KEY_HAZARDS = (*KEYS, "joined-keys", "respelt-keys")
TREE_HAZARDS = (*KEY_HAZARDS, *DTYPES, *CONTAINER_HAZARDS, *LEAVES)

# Small topologies come up more often, because their cases cost a fraction of the others.
ONE_PROCESS = (*("1x8", "1x4", "1x2", "1x1") * 2, "1x3", "1x6", "1x16")
JAX_TOPOLOGIES = (*ONE_PROCESS, "2x1", "2x2", "2x4", "4x2")
TORCH_TOPOLOGIES = (*("2x1", "4x1", "1x1", "3x1") * 3, "2x1", "6x1", "8x1", "16x1")
JAX_ACROSS = ("1x8", "1x4", "1x1", "1x8", "1x6", "2x2")
TORCH_ACROSS = ("2x1", "4x1", "1x1", "3x1")


@dataclass(frozen=True)
class Route:
    """A route says how a case is saved and loaded, and which topologies that is limited to, if any."""

    save: str
    load: str
    save_options: Options = ()
    load_options: Options = ()
    _: KW_ONLY
    save_on: tuple[Topology, ...] = ()
    load_on: tuple[Topology, ...] = ()

    def __post_init__(self) -> None:
        """Refuse a misspelt format here, and not deep inside Hypothesis."""
        for name in (self.save, self.load):
            format_named(name)


@dataclass(frozen=True)
class CaseFamily:
    """This lists what the cases from one framework to another, or to itself, are drawn from."""

    mixable: tuple[str, ...]  # hazards that may meet one another in a case; a repeated one gets more turns
    alone: tuple[str, ...]
    usual: Sequence[Route]
    save_on: tuple[Topology, ...]
    load_on: tuple[Topology, ...]
    modes: tuple[Mode, ...]
    routes: Mapping[str, Sequence[Route]] = field(default_factory=dict)  # by hazard; the first that is on decides


ITEMS: Options = (("items", True),)
LIVE: Options = (("live", True),)
INDEX: Options = (("index", True),)
STORAGE = [(("use_ocdbt", False),), (("use_zarr3", True),), (("use_ocdbt", False), ("use_zarr3", True))]
PYTREE, STANDARD, ASYNCHRONOUS, V1 = ((name, ()) for name in ("pytree", "standard", "asynchronous", "v1"))
CHECKPOINTERS = [PYTREE, STANDARD, ASYNCHRONOUS]
MANAGERS: list[tuple[str, Options]] = [("manager", ITEMS), ("manager", ())]
HOSTS = ("2x2", "2x4")


def _pairs(saves: Sequence[tuple[str, Options]], loads: Sequence[tuple[str, Options]]) -> list[Route]:
    return [Route(save, load, one, other) for (save, one), (load, other) in itertools.product(saves, loads)]


def _pmap(recipe: str, save_on: tuple[Topology, ...], load_on: tuple[Topology, ...]) -> list[Route]:
    how: Options = () if recipe == "unreplicate" else (("recipe", recipe),)
    back = how if recipe == "as-is" else ()
    return [Route("pmap", "pmap", (*how, *api), (*back, *api), save_on=save_on, load_on=load_on) for api in (ITEMS, ())]


JAX_ROUTES = {
    "old-to-new-api": _pairs([PYTREE, ("manager", ITEMS)], [STANDARD, ASYNCHRONOUS, V1]),
    "any-api": _pairs([*CHECKPOINTERS, *MANAGERS], CHECKPOINTERS),
    "manager": _pairs(MANAGERS, MANAGERS),
    "v1": _pairs([V1], [PYTREE, STANDARD, V1]),
    "asynchronous-hosts": [Route("asynchronous", "asynchronous", save_on=HOSTS)],
    "msgpack": [
        Route("msgpack", load, save_on=ONE_PROCESS, load_on=("1x1",)) for load in ("msgpack", "flax_checkpoints")
    ],
    "flax-checkpoints": [Route("flax_checkpoints", "flax_checkpoints", save_on=("1x1",), load_on=("1x1",))],
    "pmap-same": _pmap("unreplicate", ("1x8",), ("1x8",)),
    "pmap-fewer": _pmap("unreplicate", ("1x8",), ("1x4",)),
    "pmap-as-is": _pmap("as-is", ("1x8",), ("1x8", "1x4")),
    "pmap-hosts": [*_pmap("unreplicate", HOSTS, HOSTS), *_pmap("as-is", HOSTS, ("1x4",))],
    "pmap-hosts-global": _pmap("global", HOSTS, (*HOSTS, "1x4")),
    "pmap-to-jit": [Route("pmap", "manager", ITEMS, ITEMS, save_on=("1x8", "1x4"))],
    "jit-to-pmap": [Route("manager", "pmap", ITEMS, ITEMS, load_on=("1x8", "1x4", "2x2"))],
    "replica-parallel": [Route("replicas", "pytree", save_on=(*HOSTS, "1x4"))],
    "single-replica": [Route("pytree", "replicas", load_on=HOSTS)],
}
JAX = CaseFamily(
    mixable=(*TREE_HAZARDS, "raw-key", "typed-key", *("no-target", "as-numpy", "storage") * 2, "no-target"),
    alone=("huge-int", *JAX_ROUTES, *GUARDS),
    usual=[Route("pytree", "pytree"), Route("standard", "standard")],
    save_on=JAX_TOPOLOGIES,
    load_on=JAX_TOPOLOGIES,
    modes=("abstract", "concrete"),
    routes={
        **JAX_ROUTES,
        "storage": [Route("pytree", "pytree", options, options) for options in STORAGE],
        "string": [Route("pytree", "pytree")],  # StandardCheckpointer documents that it takes no strings
    },
)

DCP = Route("dcp", "dcp")
TORCH_FILES = [
    Route("torch_file", "torch_file", (), o) for o in ((), (("weights_only", True),), (("weights_only", False),))
]
TORCH_ROUTES = {
    "async-save": [Route("dcp", "dcp", (("async_save", True),))],
    "torch-file": TORCH_FILES,
    "consolidated": [Route("consolidated", "torch_file", (), (("weights_only", False),))],
}
PORTABLE_DTYPES = tuple(name for name in DTYPES if name != "int4")
TORCH = CaseFamily(
    mixable=(*KEY_HAZARDS, *PORTABLE_DTYPES, "list", "tuple", *LEAVES, "tied", *(list(TORCH_ROUTES) * 3)),
    alone=("huge-int", "numpy-in-file", *GUARDS),
    usual=[DCP],
    save_on=TORCH_TOPOLOGIES,
    load_on=TORCH_TOPOLOGIES,
    modes=("concrete",),
    routes={**TORCH_ROUTES, "numpy-in-file": TORCH_FILES},
)


def _cross_family(save: str, load: str, native: Sequence[Route], alone: tuple[str, ...]) -> CaseFamily:
    def route(name: str, options: Options = ()) -> Route:
        # Only one process holds the whole of a live JAX array.
        save_on = ("1x8", "1x1") if (save, options) == ("jax", LIVE) else ()
        return Route(f"{save}_{name}", f"{load}_{name}", options, save_on=save_on)

    on = {"jax": JAX_ACROSS, "torch": TORCH_ACROSS}
    tree_hazards = (*PORTABLE_DTYPES, "bfloat16", "dotted-keys", "non-ascii-keys", "list", "tuple", "0-d")
    return CaseFamily(
        mixable=(*tree_hazards, "npz", "own-reader"),
        alone=("npz-bfloat16", "non-contiguous", "tied", *alone),
        usual=[route("safetensors"), route("safetensors", INDEX)],
        save_on=on[save],
        load_on=on[load],
        modes=(RUNTIMES[load].usual_mode,),
        routes={
            **dict.fromkeys(("npz", "npz-bfloat16"), (route("npz"),)),
            "own-reader": native,
            "non-contiguous": [route("safetensors", LIVE), route("npz", LIVE)],
            "tied": [route("safetensors", LIVE)],
        },
    )


LISTED = {
    ("jax", "jax"): JAX,
    ("torch", "torch"): TORCH,
    ("jax", "torch"): _cross_family(
        "jax", "torch", [Route("jax_safetensors", "dcp_safetensors", o) for o in ((), INDEX)], ("typed-key", "int4")
    ),
    ("torch", "jax"): _cross_family(
        "torch",
        "jax",
        [Route("dcp_safetensors", "jax_safetensors"), Route("torch_safetensors", "orbax_safetensors")],
        ("x64-off", "raw-key"),
    ),
}


def _add_unlisted_formats(family: CaseFamily, frameworks: tuple[str, str]) -> CaseFamily:
    """Make each format that no route above names a hazard of its own, which saves and loads with it."""
    listed = (route for each in LISTED.values() for routes in (each.usual, *each.routes.values()) for route in routes)
    named = {name for route in listed for name in (route.save, route.load)}
    routes: dict[str, Sequence[Route]] = {}
    for name, tree_format in TREE_FORMATS.items():
        if name not in named and {tree_format.framework} == set(frameworks):
            on = tuple(each for each in family.save_on if processes(each) == 1) if tree_format.one_process else ()
            routes[name] = [Route(name, name, save_on=on, load_on=on)]
    return dataclasses.replace(family, mixable=(*family.mixable, *routes), routes={**routes, **family.routes})


FAMILIES = {frameworks: _add_unlisted_formats(family, frameworks) for frameworks, family in LISTED.items()}
# Each of these hazards is another hazard on a particular route.
IMPLIED = {"numpy-in-file": "numpy-scalar", "npz-bfloat16": "bfloat16", "x64-off": "64-bit"}
IMPLIED |= {"chunks": "large", "data-files": "large", **{f"msgpack-{guard}": guard for guard in GUARDS}}
MODES: dict[str, Mode] = {"no-target": "none", "as-numpy": "numpy"}

# These hazards cross a library's thresholds of size, or test msgpack's guard rails. Each gets one case in a run.
SMALL_JAX, SMALL_TORCH = ("1x4", "1x2", "1x8", "2x2"), ("2x1", "3x1", "4x1")
ZARR3 = ("use_zarr3", True)
SIZE_ROUTES: dict[tuple[str, str], dict[str, Sequence[Route]]] = {
    ("jax", "jax"): {
        "large": [Route("standard", "standard")],
        "chunks": [Route("pytree", "pytree", (ZARR3, ("small_chunks", True)), (ZARR3,))],
        "data-files": [Route("pytree", "pytree", (ZARR3, ("small_files", True)), (ZARR3,))],
        "many-leaves": [Route("pytree", "pytree", save_on=("1x1",), load_on=("1x1",))],
        **{f"msgpack-{g}": [Route("msgpack", "msgpack", save_on=ONE_PROCESS, load_on=("1x1",))] for g in GUARDS},
    },
    ("torch", "torch"): {
        "large": [Route("torch_file", "torch_file")],
        "data-files": [Route("dcp", "dcp", (("small_files", True),))],
        "many-leaves": [Route("dcp", "dcp", save_on=("2x1",), load_on=("1x1",))],
    },
    ("jax", "torch"): {
        "large": [Route("jax_safetensors", "dcp_safetensors", INDEX)],
        "data-files": [Route("jax_safetensors", "torch_safetensors", INDEX)],
    },
    ("torch", "jax"): {
        "large": [Route("dcp_safetensors", "jax_safetensors")],
        "data-files": [Route("torch_safetensors", "jax_safetensors", INDEX)],
    },
}
