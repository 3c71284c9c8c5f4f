"""A model in several files, and the index that says which tensor is in which."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from compat.checkpoints.identified import DamageError, Identified
from compat.checkpoints.identify import identify, refuse_stand_in
from compat.model.wording import count_of
from compat.worker.readers.shards import SHARD


def is_index(path: Path, contents: Any) -> bool:
    return path.name.endswith(".index.json") or (isinstance(contents, dict) and "weight_map" in contents)


def indexed(index: Path, contents: Any, deep: bool) -> Identified | None:
    """None if its shards are in a format that does not name its tensors as the index does, or are not wanted."""
    listed = contents.get("weight_map") if isinstance(contents, dict) else None
    if not isinstance(listed, dict) or not listed:
        raise DamageError(f"{index} is damaged: it has no weight_map")
    wanted: dict[Path, set[str]] = defaultdict(set)
    for name, files in listed.items():
        for file in files if isinstance(files, list) else [files]:
            wanted[index.parent / str(file)].add(name)
    if missing := sorted(file.name for file in wanted if not file.is_file()):
        # A hub's model often comes with the index of each format, and the weights of only the one that is preferred.
        is_spare = len(missing) == len(wanted) and not missing[0].endswith(".safetensors")
        if is_spare and any(index.parent.glob("*model*.safetensors")):
            return None
        raise DamageError(f"{index} lists {', '.join(missing)}, which {'are' if missing[1:] else 'is'} missing")
    shards = []
    for file, names in sorted(wanted.items()):
        refuse_stand_in(file)
        if not (shard := identify(file, deep)) or shard.kind not in ("safetensors", "torch-file"):
            return None
        if absent := sorted(names - set(shard.keys)):
            raise DamageError(
                f"{file} lacks {count_of(len(absent), 'tensor')} that its index lists, such as {absent[0]}"
            )
        shards.append(shard)
    whole = _joined(index, shards)
    return replace(whole, files=whole.files | {index}, proof=f"each shard holds what the index lists; {whole.proof}")


def without_index(found: Sequence[Identified]) -> Iterator[Identified]:
    """The same items, with those that are called NAME-1-of-2 and so on as one."""
    families: dict[tuple[Path, str, int, str], dict[int, Identified]] = defaultdict(dict)
    for each in found:
        if each.kind in ("safetensors", "torch-file") and (match := SHARD.fullmatch(each.path.name)):
            families[each.path.parent, match["stem"], int(match["of"]), match["suffix"]][int(match["number"])] = each
        else:
            yield each
    for (folder, stem, total, suffix), shards in families.items():
        if len(shards) < total:
            raise DamageError(f"{folder} is incomplete: it has {len(shards)} of the {total} shards of {stem}{suffix}")
        yield _joined(shards[min(shards)].path, [shards[number] for number in sorted(shards)])


def _joined(path: Path, shards: Sequence[Identified]) -> Identified:
    places: dict[str, Path] = {}
    for shard in shards:
        for name in shard.keys:
            if places.setdefault(name, shard.path) != shard.path:
                raise DamageError(f"{shard.path} holds {name}, and so does {places[name].name}")
    kind = "safetensors" if shards[0].kind == "safetensors" else "torch.save"
    settings: Mapping[str, Any] = {name: value for shard in shards for name, value in shard.settings.items()}
    return replace(
        shards[0],
        path=path,
        what=f"{count_of(len(places), 'tensor')} in {count_of(len(shards), f'{kind} file')}",
        files=frozenset(shard.path for shard in shards),
        keys=tuple(places),
        untrusted="; ".join(dict.fromkeys(shard.untrusted for shard in shards if shard.untrusted)),
        ties=tuple(tie for shard in shards for tie in shard.ties),
        settings=settings,
    )
