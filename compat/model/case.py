"""A case is plain data: a tree, and for each side a format, a topology and a mesh."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictInt, StrictStr, StringConstraints, model_serializer, model_validator

from compat.model.files import Frozen, id_of, revise
from compat.model.runtimes import RUNTIMES, Mode, Runtime
from compat.model.topology import Topology, devices
from compat.worker.messages import Action

ContainerKind = Literal["dict", "list", "tuple", "namedtuple", "dataclass"]
LeafKind = Literal["array", "raw-key", "typed-key", "numpy", "numpy-scalar", "scalar", "none"]
Guard = Literal["larger", "smaller", "dtype", "extra-key", "missing-key"]
Key = StrictStr | StrictInt
TreePath = tuple[Key, ...]
Identifier = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")]
# A placement lists the mesh axes that split each dimension. None means on one device, or a plain tensor.
Placement = tuple[tuple[int, ...], ...] | None

CONTAINERS = ("dict", "list", "tuple", "namedtuple", "dataclass")
ON_DEVICES = ("array", "raw-key", "typed-key")
# A leaf of random integers above this is not written out in its source, but made there from its seed.
SPELT_OUT_ELEMENTS = 1 << 14
MAX_ELEMENTS, MAX_SEEDED_ELEMENTS = 1 << 20, 1 << 30
MAX_NODES = 5000
MAX_DEPTH = 32


@dataclass(frozen=True)
class TreeFormat:
    """This is what the host knows of one library's way to save and load a tree."""

    framework: str
    module: str  # the file in worker/formats/ that holds its functions
    imports: tuple[str, ...] = ()  # a stack that lacks the package of one of these modules is `unsupported`
    _: KW_ONLY
    modes: tuple[Mode, ...] = ()  # the targets that it takes, if not all of its framework's
    one_process: bool = False  # whether it cannot save or load from several processes
    replicated: bool = False  # whether it holds every array whole on every device


ORBAX, DCP_CONVERTERS = "orbax.checkpoint", "torch.distributed.checkpoint.format_utils"
TREE_FORMATS = {
    "pytree": TreeFormat("jax", "orbax", (ORBAX,)),
    "standard": TreeFormat("jax", "orbax", (ORBAX,)),
    "asynchronous": TreeFormat("jax", "orbax", (ORBAX,)),
    "manager": TreeFormat("jax", "orbax", (ORBAX,)),
    "v1": TreeFormat("jax", "orbax", (ORBAX,)),
    "pmap": TreeFormat("jax", "orbax", (ORBAX, "flax.jax_utils"), replicated=True),
    "replicas": TreeFormat("jax", "orbax", (ORBAX,), replicated=True),
    "msgpack": TreeFormat("jax", "flax", ("flax",), modes=("numpy",), one_process=True),
    "flax_checkpoints": TreeFormat(
        "jax", "flax", ("flax.training.checkpoints", ORBAX), modes=("numpy",), one_process=True
    ),
    "jax_safetensors": TreeFormat("jax", "jax_exports", ("safetensors.flax", "safetensors.numpy", ORBAX)),
    "orbax_safetensors": TreeFormat("jax", "jax_exports", (ORBAX,)),
    "jax_npz": TreeFormat("jax", "jax_exports", (ORBAX,)),
    "dcp": TreeFormat("torch", "dcp"),
    "consolidated": TreeFormat("torch", "dcp", (DCP_CONVERTERS,)),
    "torch_file": TreeFormat("torch", "torch_file"),
    "torch_safetensors": TreeFormat("torch", "dcp", ("safetensors.torch", DCP_CONVERTERS)),
    "dcp_safetensors": TreeFormat("torch", "dcp", (DCP_CONVERTERS,)),
    "torch_npz": TreeFormat("torch", "dcp", (DCP_CONVERTERS,)),
}


def format_named(name: str) -> TreeFormat:
    if name not in TREE_FORMATS:
        raise ValueError(f"unknown format {name!r}; there are {', '.join(TREE_FORMATS)}")
    return TREE_FORMATS[name]


class Compact(Frozen):
    """This is written without the fields that have their default, so a new field changes no stored case's id."""

    @model_serializer(mode="wrap")
    def _without_defaults(self, serialize: Callable[[Self], dict[str, Any]]) -> Any:
        fields = type(self).model_fields
        return {name: value for name, value in serialize(self).items() if getattr(self, name) != fields[name].default}


class Node(Compact):
    kind: ContainerKind | LeafKind = "array"
    key: Key = ""  # in its parent; lists and tuples ignore it
    children: tuple["Node", ...] = ()
    dtype: Identifier = "float32"  # for a scalar, its Python type; for a typed key, its implementation
    shape: tuple[Annotated[int, Field(ge=0)], ...] = ()
    seed: int = 0
    fill: Literal["count", "bits"] = "count"
    order: Literal["C", "F", "strided"] = "C"
    text: str = ""  # a scalar's value
    tied: bool = False  # tied leaves that are otherwise equal are one object
    save: Placement = None
    load: Placement = None

    @property
    def is_seeded(self) -> bool:
        plain = self.kind in ("array", "numpy") and (self.dtype, self.fill) == ("int32", "bits")
        return plain and math.prod(self.shape) > SPELT_OUT_ELEMENTS


class Side(Compact):
    format: Identifier
    topology: Topology = "1x1"
    mesh: tuple[Annotated[int, Field(ge=1)], ...] = (1,)
    axes: tuple[Identifier, ...] = ("x", "y", "z")  # the mesh takes as many as it needs
    order: tuple[int, ...] = ()  # a permutation of the devices
    options: tuple[tuple[Identifier, bool | str], ...] = ()
    x64: bool = True  # whether JAX gets 64-bit types switched on when the tree has them

    @property
    def tree_format(self) -> TreeFormat:
        return format_named(self.format)

    @property
    def framework(self) -> str:
        return self.tree_format.framework

    @property
    def runtime(self) -> Runtime:
        return RUNTIMES[self.framework]

    @model_validator(mode="after")
    def _check(self) -> Self:
        format_named(self.format)
        count = devices(self.topology)
        if math.prod(self.mesh) != count or len(self.axes) < len(self.mesh):
            raise ValueError(f"mesh {self.mesh} with axes {self.axes} does not fit topology {self.topology}")
        if self.order and sorted(self.order) != list(range(count)):
            raise ValueError(f"order {self.order} is not a permutation of {count} devices")
        return self


class Case(Compact):
    tree: Node
    save: Side
    load: Side
    mode: Mode = "abstract"
    guard: Guard | None = None  # how the target is wrong on purpose

    def side(self, action: Action) -> Side:
        return self.save if action == "save" else self.load

    @property
    def route(self) -> str:
        sides = (
            side.format + "".join(f" {name}={value}" for name, value in side.options) for side in (self.save, self.load)
        )
        return " to ".join(sides)

    @property
    def id(self) -> str:
        return _digest(self)

    @model_validator(mode="after")
    def _check(self) -> Self:
        nodes = list(walk(self.tree))
        if len(nodes) > MAX_NODES or max(len(path) for path, _ in nodes) > MAX_DEPTH:
            raise ValueError(f"a case is limited to {MAX_NODES} nodes, {MAX_DEPTH} deep")
        for seeded, limit in ((False, MAX_ELEMENTS), (True, MAX_SEEDED_ELEMENTS)):
            if sum(math.prod(node.shape) for _, node in nodes if node.is_seeded == seeded) > limit:
                raise ValueError(f"a case is limited to {limit} elements of this kind; use a scenario for more")
        return self


class CaseFile(Frozen):
    format: Literal[1] = 1
    case: Case


@functools.lru_cache(maxsize=4096)
def _digest(case: Case) -> str:
    return id_of(case.model_dump_json())


def child_items(node: Node) -> list[tuple[Key, Node]]:
    by_position = node.kind in ("list", "tuple")
    return [(index if by_position else child.key, child) for index, child in enumerate(node.children)]


def walk(node: Node, path: TreePath = ()) -> Iterator[tuple[TreePath, Node]]:
    yield path, node
    for key, child in child_items(node):
        yield from walk(child, (*path, key))


def leaves(node: Node) -> list[Node]:
    return [leaf for _, leaf in walk(node) if leaf.kind not in CONTAINERS]


def map_leaves(node: Node, change: Callable[[Node], Node]) -> Node:
    if node.kind not in CONTAINERS:
        return change(node)
    return revise(node, children=tuple(map_leaves(child, change) for child in node.children))
