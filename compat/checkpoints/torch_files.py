"""A torch.save file, and a plain pickle."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from compat.checkpoints.identified import NO_CHECKSUM, DamageError, Identified
from compat.checkpoints.pickled import BROKEN, Inert, Vetting, attributes
from compat.worker.readers.trees import leaves_of, path_text

ARRAY_MAKERS = ("_rebuild", "_reconstruct", "_frombuffer")
CRC_PROOF = "every record matches its CRC"


def torch_file(path: Path, deep: bool) -> Identified:
    vetting = Vetting(deep)
    try:
        with path.open("rb") as file:
            state = vetting.torch_save(file)
        ties = _ties(state)
    except BROKEN as error:
        doubt = "" if "CRC" in str(error) else ", or not from torch.save"
        raise DamageError(f"{path} is {'truncated or ' * bool(doubt)}damaged{doubt} ({error})") from error
    records, top = vetting.records, state if isinstance(state, dict) else {}
    writers = "torch before 1.6, or a later one told to use the old format"
    if records:
        writers = "torch 2.6.0 or earlier" if "byteorder" in records else "a torch earlier than 2.3.1"
        writers = "a torch later than 2.6.0" if ".format_version" in records else writers
    what = f"a torch.save file ({'zip' if records else 'legacy'} format)"
    if version := top.get("pytorch-lightning_version"):
        writers = f"Lightning {version}, with {writers}"
        what += f" from step {top.get('global_step')} of a Lightning trainer"
        what += "" if "optimizer_states" in top else ", without its optimiser"
    proof = "it was saved without CRCs, so a changed bit would not show" if vetting.without_crc else CRC_PROOF
    return Identified(
        "torch-file",
        path,
        what,
        frozenset([path]),
        proof if records else NO_CHECKSUM,
        writers,
        has_arrays=_makes_arrays(vetting),
        untrusted=vetting.refusal,
        keys=tuple(key for key in top if isinstance(key, str)),
        ties=ties,
        settings=attributes(state),
        entries=_entries(top),
        is_one_shard=any(name in ("DTensor", "ShardedTensor") for _, name in vetting.names),
    )


def plain_pickle(path: Path, deep: bool) -> Identified:
    vetting, count, rest = Vetting(deep), 0, ""
    try:
        with path.open("rb") as file:
            while not count or file.peek(1):
                vetting.unpickle(file)
                count += 1
    except BROKEN as error:
        if not vetting.refusal or isinstance(error, EOFError) or "truncated" in str(error):
            raise DamageError(f"{path} is truncated or damaged: it is not a whole pickle ({error})") from error
        # Its own classes may read the rest of the file in their own way, as joblib's do.
        rest = ", and maybe more in the part that only its own classes can read"
    uses_jax = any(map(vetting.uses, ("jax.", "flax.", "optax.", "ml_dtypes.")))
    return Identified(
        "pickle",
        path,
        f"{count} pickles, one after the other" if count > 1 else "a plain pickle",
        frozenset([path]),
        NO_CHECKSUM,
        "NumPy 2 or later" if vetting.uses("numpy._core") else "NumPy 1" if vetting.uses("numpy.core") else "",
        framework="torch" if vetting.uses("torch.") else "jax" if uses_jax else None,
        has_arrays=_makes_arrays(vetting) or vetting.uses("joblib."),
        untrusted=vetting.refusal + rest,
    )


def _entries(top: dict[Any, Any]) -> dict[str, Any]:
    found = {key: top[key] for key in ("dp_world_size", "mp_world_size") if key in top}
    found |= {key: top[key] is not None for key in ("optimizer", "param_shapes") if key in top}
    arguments = top["args"] if isinstance(top.get("args"), dict) else attributes(top.get("args"))
    return found | {"args": {name: value for name, value in arguments.items() if isinstance(value, int)}}


def _makes_arrays(vetting: Vetting) -> bool:
    return any(name.startswith(ARRAY_MAKERS) and name != "_reconstructor" for _, name in vetting.names)


def _ties(state: Any) -> tuple[tuple[str, ...], ...]:
    """Tensors with the same storage, offset, shape and strides."""
    places = defaultdict(list)
    for keys, leaf in leaves_of(state):
        tensor = leaf.arguments[0] if isinstance(leaf, Inert) and leaf.name.startswith("_rebuild_parameter") else leaf
        if isinstance(tensor, Inert) and tensor.name.startswith("_rebuild_tensor") and all(tensor.arguments[2]):
            storage, *layout = tensor.arguments[:4]
            places[repr((storage.arguments, layout))].append(path_text(keys))
    return tuple(tuple(paths) for paths in places.values() if len(paths) > 1)
