"""The `_metadata` of a torch state dict, by which `load_state_dict` tells a module's old layout from its new one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

# Modules treat these as they treat no entry at all.
FIRST_VERSIONS = ('{"version": 1}', "{}")
# All that a batch norm does with an old version is to add the last of these, if it is not there.
BATCH_NORM = {"running_mean", "running_var", "num_batches_tracked"}
# With no version, torch resets an observer's eps, and looks for a quantized layer's weights under their old names.
NEEDS_A_VERSION = re.compile(r"(.*\.)?(min_val|_packed_params\._packed_params|_all_weight_values\.\d+\.param)")


def versions_that_matter(versions: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    """Return the entries without which a module may load in another way."""
    own = defaultdict(set)
    for key in keys if versions else ():
        module, _, name = key.rpartition(".")
        own[module].add(name)
    return {
        module: entry
        for module, entry in versions.items()
        if entry not in FIRST_VERSIONS
        and not (entry == '{"version": 2}' and own[module] - {"weight", "bias"} == BATCH_NORM)
    }


def modules_above(key: str) -> Iterator[str]:
    """For `a.b.weight`, yield `a.b`, `a` and the empty name of the root."""
    while key:
        key = key.rpartition(".")[0]
        yield key


def renamed_modules(modules: Iterable[str], renamed_keys: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the old name of each module by its new one. A module whose keys went different ways has none."""
    new_names: dict[str, set[str | None]] = defaultdict(set)
    for old, new in renamed_keys:
        above = modules_above(new)
        for module in modules_above(old):
            new_names[module].add(next(above, None))
    moved = {new: old for old in modules if len(new_names[old]) == 1 for new in new_names[old] if new is not None}
    return {**{name: name for name in modules if not new_names[name]}, **moved}
