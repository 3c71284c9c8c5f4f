"""Compare one rank's loaded tree with the saved one, and with the types and placement that its target asked for."""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from compat.cases.features import TextPath
from compat.judge import arrays
from compat.verdicts import Symptom, Verdict
from compat.worker.wire import Message

SPECIAL_FLOAT = "NaN, -0.0 or subnormal changed"


@dataclass(frozen=True)
class Rules:
    tolerance: Mapping[str, arrays.Tolerance] = field(default_factory=dict)
    # Across frameworks "the same" means the same key paths as text, and for each leaf the same dtype, shape and bytes.
    across_frameworks: bool = False

    def tolerance_at(self, path: TextPath) -> arrays.Tolerance | None:
        return next((rule for glob, rule in self.tolerance.items() if fnmatchcase("/".join(path), glob)), None)


def compare(
    saved: Message, got: Message, asked: Message | None, rules: Rules, path: TextPath = ()
) -> Iterator[Symptom]:
    if saved["kind"] == got["kind"] == "container":
        yield from _compare_containers(saved, got, asked, rules, path)
    elif _is_hollow(saved) and _is_hollow(got):
        if saved["type"] != got["type"]:
            yield _symptom("changed", f"{saved['type']} became {got['type']}", path)
    elif "container" in (saved["kind"], got["kind"]) or got["kind"] == "opaque":
        yield _symptom("corrupt", "wrong structure", path, f"{_show(got)}, expected {_show(saved)}")
    elif wrong := _wrong_value(saved, got, rules.tolerance_at(path), path):
        yield wrong
    else:
        yield from _compare_types(saved, got, asked if asked and asked["kind"] != "container" else None, rules, path)


def nodes(node: Message, path: TextPath = ()) -> Iterator[tuple[TextPath, Message]]:
    yield path, node
    for _, key, child in node.get("items", ()):
        yield from nodes(child, (*path, key))


def show_path(path: TextPath) -> str:
    return "/".join(repr(key) if "/" in key or not key else key for key in path) or "the state"


def _symptom(verdict: Verdict, signature: str, path: TextPath, text: str = "") -> Symptom:
    return Symptom(verdict, signature, f"{show_path(path)}: {text or signature}", path)


def _compare_containers(
    saved: Message, got: Message, asked: Message | None, rules: Rules, path: TextPath
) -> Iterator[Symptom]:
    if saved["type"] != got["type"] and not rules.across_frameworks:
        yield _symptom("changed", f"{saved['type']} became {got['type']}", path)
    left = {(kind, key): child for kind, key, child in got["items"]}
    keys = [(kind, key) for kind, key, _ in saved["items"]]
    if saved.get("keeps_order") and got.get("keeps_order") and keys != list(left) and sorted(keys) == sorted(left):
        yield _symptom("changed", "OrderedDict in another order", path)
    if _fields_became_positions(saved, got):
        left = {(kind, key): child for (kind, key, _), child in zip(saved["items"], left.values(), strict=True)}
    targets = {key: child for _, key, child in (asked or {}).get("items", ())}
    exact = set(keys)
    loose = {key: (kind, key) for kind, key in left if (kind, key) not in exact}
    for kind, key, child in saved["items"]:
        match = (kind, key) if (kind, key) in left else loose.pop(key, None)
        if match is None:
            yield _absent(child, "missing", (*path, key))
            continue
        if match[0] != kind and saved["type"] == got["type"] and not rules.across_frameworks:
            yield _symptom("changed", f"{kind} key became {match[0]}", (*path, key))
        yield from compare(child, left.pop(match), targets.get(key), rules, (*path, key))
    for (_, key), child in left.items():
        yield _absent(child, "extra", (*path, key))
    if (
        asked
        and asked["kind"] == "container"
        and set(targets) != {key for _, key, _ in got["items"]} == {k for _, k in exact}
    ):
        yield _symptom("changed", "target ignored", path, "has the saved keys, not those of the target")


def _fields_became_positions(saved: Message, got: Message) -> bool:
    """A named tuple that comes back as a list keeps its values, in order."""
    was_named = saved.get("ordered") and all(kind == "str" for kind, _, _ in saved["items"])
    return bool(was_named) and got["type"] in ("list", "tuple") and len(saved["items"]) == len(got["items"])


def _absent(node: Message, how: str, path: TextPath) -> Symptom:
    if all(inner["kind"] == "container" for _, inner in nodes(node)):
        return _symptom("changed", f"{how} empty container", path)
    return _symptom("corrupt", f"{how} value", path, f"{how} {_show(node)}")


def _is_hollow(node: Message) -> bool:
    return all(inner["kind"] == "container" or inner["type"] == "NoneType" for _, inner in nodes(node))


def _wrong_value(saved: Message, got: Message, tolerance: arrays.Tolerance | None, path: TextPath) -> Symptom | None:
    if saved.get("shape", []) != got.get("shape", []):
        return _symptom("corrupt", "wrong shape", path, f"{_show(got)}, expected {_show(saved)}")
    if got["kind"] == "array" and not arrays.is_covered(got):
        return _symptom("corrupt", "missing shard", path, "the shards on all ranks do not make up the array")
    if saved["kind"] == got["kind"] == "array":
        if not (found := arrays.first_difference(saved, got, tolerance)):
            return None
        cast = saved["dtype"] != got["dtype"]
        text = f"{list(found.index) or 'value'} is {found.got}, expected {found.expected}"
        text += f" on rank {found.rank}" if got["spread"] else ""
        text += f" (dtype {got['dtype']}, expected {saved['dtype']})" if cast else ""
        signature = "lossy cast" if cast else "wrong value"
        if not cast and "float" in got["dtype"] and got["dtype"] in np.sctypeDict:
            signature = (
                signature if arrays.first_difference(saved, got, tolerance, skip_special=True) else SPECIAL_FLOAT
            )
        return _symptom("corrupt", signature, path, text)
    if _same_scalar(saved, got, tolerance):
        return None
    return _symptom("corrupt", "wrong value", path, f"{_show(got)}, expected {_show(saved)}")


def _same_scalar(saved: Message, got: Message, tolerance: arrays.Tolerance | None) -> bool:
    if "text" in saved and saved["text"] == got.get("text"):
        return True
    a, b = _scalar(saved), _scalar(got)
    if isinstance(a, str) or isinstance(b, str):
        return bool(a == b)
    if tolerance and not (isinstance(a, int) and isinstance(b, int)):
        return bool(np.isclose(complex(b), complex(a), *tolerance, equal_nan=True))
    return saved["type"] != got["type"] and arrays.same_number(a, b)


def _scalar(node: Message) -> Any:
    """A number if it is one, or else its text."""
    if node["kind"] == "array":
        element = arrays.only_element(node)
        return element if isinstance(element, (int, float, complex)) else repr(element)
    kind, _, digits = node["text"].partition(":")
    if kind == "float":
        return struct.unpack("<d", bytes.fromhex(digits))[0]
    if kind == "int":
        return bool(int(digits, 16)) if node["type"] == "bool" else int(digits, 16)
    return complex(node["text"]) if node["type"] == "complex" else node["text"]


def _compare_types(
    saved: Message, got: Message, asked: Message | None, rules: Rules, path: TextPath
) -> Iterator[Symptom]:
    wanted = asked or saved
    both_arrays = wanted["kind"] == got["kind"] == "array"
    portable = rules.across_frameworks or {wanted["type"], got["type"]} == {"jax.Array", "torch.Tensor"}
    if wanted["type"] != got["type"] and not (both_arrays and portable and not asked):
        yield _symptom("changed", f"{wanted['type']} became {got['type']}", path)
    elif both_arrays and saved.get("dtype", got["dtype"]) != got["dtype"]:
        yield _symptom("changed", "exact cast", path, f"dtype {got['dtype']}, expected {saved['dtype']}")
    elif both_arrays and asked:
        # A key's target has the shape of the keys, and its record that of their data.
        if (asked["dtype"], asked["shape"]) != (got["dtype"], got["shape"]) and "key<" not in got["type"]:
            yield _symptom("changed", "target ignored", path, f"{_show(got)}, but the target is {_show(asked)}")
        elif asked["placement"] != got["placement"]:
            text = f"placed as {_placement(got)}, but the target is placed as {_placement(asked)}"
            yield _symptom("changed", "wrong placement", path, text)


def _placement(array: Message) -> str:
    parts = [f"{device}:{start}+{shape}" for device, start, shape in (array["placement"] or {}).get("parts", [])]
    return " ".join([str((array["placement"] or {}).get("axes")), *parts[:4], *["..."][: len(parts) > 4]])


def _show(node: Message) -> str:
    if node["kind"] == "array" and (node["shape"] or not node["shards"]):
        return f"{node['dtype']}{node['shape']}"
    if node["kind"] == "container":
        return f"{node['type']} of {len(node['items'])}"
    if node["kind"] == "opaque":
        return f"a {node['type']}"
    value = _scalar(node)
    if isinstance(value, float) and math.isnan(value):
        return f"nan (0x{struct.pack('>d', value).hex()})"
    text = hex(value) if isinstance(value, int) and value.bit_length() > 512 else str(value)
    return text if len(text) <= 200 else f"{text[:200]}..."
