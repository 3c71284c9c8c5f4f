"""Compare one loaded leaf with the saved one: first its values, then all else about it."""

from collections.abc import Iterator

import numpy as np

from compat.judge.arrays import Difference, array_difference, difference
from compat.judge.describing import scalar, show, symptom_at
from compat.judge.elements import Tolerance, same_number
from compat.judge.pieces import Piece, is_covered, is_hashed, pieces_of, shards_of, whole
from compat.model.verdicts import Symptom, TextPath
from compat.worker.records import ArrayRecord, ValueRecord

Leaf = ArrayRecord | ValueRecord
SPECIAL_FLOAT = "NaN, -0.0 or subnormal changed"
LOSSY_CAST, TARGET_IGNORED, WRONG_PLACEMENT = "lossy cast", "target ignored", "wrong placement"


def wrong_value(saved: Leaf, got: Leaf, tolerance: Tolerance | None, path: TextPath) -> Symptom | None:
    if _shape(saved) != _shape(got):
        return symptom_at(path, "corrupt", "wrong shape", f"{show(got)}, expected {show(saved)}")
    if got["kind"] == "array" and not is_covered(got):
        return symptom_at(path, "corrupt", "missing shard", "the shards on all ranks do not make up the array")
    if any(leaf["kind"] == "array" and is_hashed(leaf) for leaf in (saved, got)):
        return _wrong_hash(saved, got, path)
    if saved["kind"] == "array" and got["kind"] == "array":
        found = array_difference(saved, got, tolerance)
        return _wrong_array(saved, got, found, tolerance, path) if found else None
    if saved == got:
        return None
    one, other, extent = scalar(saved), scalar(got), ""
    if isinstance(one, (float, complex)) and isinstance(other, (float, complex)):
        if not (found := difference(_pieces(saved), _pieces(got), tolerance)):
            return None
        extent = f" ({found.extent([])})"
    elif one == other if isinstance(one, str) or isinstance(other, str) else same_number(one, other):
        return None
    return symptom_at(path, "corrupt", "wrong value", f"{show(got)}, expected {show(saved)}{extent}")


def changes(saved: Leaf, got: Leaf, asked: Leaf | None, across_frameworks: bool, path: TextPath) -> Iterator[Symptom]:
    """What differs although the values are right. With a target, that says which type and placement are due."""
    wanted = asked or saved
    both_arrays = wanted["kind"] == got["kind"] == "array"
    portable = across_frameworks or {wanted["type"], got["type"]} == {"jax.Array", "torch.Tensor"}
    if wanted["type"] != got["type"] and not (both_arrays and portable and not asked):
        yield symptom_at(path, "changed", f"{wanted['type']} became {got['type']}")
    elif wanted["kind"] == "array" and got["kind"] == "array":
        if saved["kind"] == "array" and saved["dtype"] != got["dtype"]:
            yield symptom_at(path, "changed", "exact cast", f"dtype {got['dtype']}, expected {saved['dtype']}")
        elif asked:
            yield from _against_the_target(got, wanted, path)
        if "trainable" in wanted and wanted["trainable"] != got.get("trainable", wanted["trainable"]):
            change = "frozen became trainable" if got["trainable"] else "trainable became frozen"
            yield symptom_at(path, "changed", change, f"{change} (requires_grad)")


def _wrong_hash(saved: Leaf, got: Leaf, path: TextPath) -> Symptom | None:
    if saved["kind"] != "array" or got["kind"] != "array" or saved["dtype"] != got["dtype"]:
        return symptom_at(path, "corrupt", "wrong value", f"{show(got)}, expected {show(saved)}")
    if shards_of(saved) != shards_of(got):
        return symptom_at(path, "corrupt", "wrong value", f"{show(got)} holds other bytes")
    return None


def _wrong_array(
    saved: ArrayRecord, got: ArrayRecord, found: Difference, tolerance: Tolerance | None, path: TextPath
) -> Symptom:
    text = f"{list(found.index) or 'value'} is {found.got}, expected {found.expected}"
    if got["spread"]:
        text += f" on rank {found.rank}"
    signature, facts = SPECIAL_FLOAT if found.only_special else "wrong value", [found.extent(saved["shape"])]
    if saved["dtype"] != got["dtype"]:
        signature = LOSSY_CAST
        facts.insert(0, f"dtype {got['dtype']}, expected {saved['dtype']}")
        if _is_rounded(saved, got):
            text = f"values were rounded: {text}"
        if tolerance:
            facts.append("a tolerance holds for floats of one dtype only")
    said = "; ".join(filter(None, facts))
    return symptom_at(path, "corrupt", signature, f"{text} ({said})" if said else text)


def _is_rounded(saved: ArrayRecord, got: ArrayRecord) -> bool:
    """Whether the cast alone accounts for the difference."""
    if "sparse" in saved or "sparse" in got or "float" not in got["dtype"] or got["dtype"] not in np.sctypeDict:
        return False
    try:
        with np.errstate(all="ignore"):
            casts = (Piece(piece.start, piece.values.real.astype(got["dtype"])) for piece in pieces_of(saved))
            return not any(difference([cast], pieces_of(got), (0, 0)) for cast in casts)
    except (TypeError, ValueError):  # what was saved is no number
        return False


def _against_the_target(got: ArrayRecord, asked: ArrayRecord, path: TextPath) -> Iterator[Symptom]:
    # A key's target has the shape of the keys, and its record that of their data.
    if (asked["dtype"], asked["shape"]) != (got["dtype"], got["shape"]) and "key<" not in got["type"]:
        yield symptom_at(path, "changed", TARGET_IGNORED, f"{show(got)}, but the target is {show(asked)}")
    elif asked["placement"] != got["placement"]:
        text = f"placed as {_placement(got)}, but the target is placed as {_placement(asked)}"
        yield symptom_at(path, "changed", WRONG_PLACEMENT, text)


def _placement(array: ArrayRecord) -> str:
    if not (placement := array["placement"]):
        return "None"
    parts = [f"{device}:{start}+{shape}" for device, start, shape in placement["parts"]]
    return " ".join([str(placement["axes"]), *(parts if len(parts) <= 4 else [*parts[:4], "..."])])


def _shape(leaf: Leaf) -> list[int]:
    return leaf["shape"] if leaf["kind"] == "array" else []


def _pieces(leaf: Leaf) -> list[Piece]:
    return pieces_of(leaf) if leaf["kind"] == "array" else whole(np.array(scalar(leaf)))
