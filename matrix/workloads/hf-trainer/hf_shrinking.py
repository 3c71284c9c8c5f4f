"""Shrink the fields of a transformers config by their names and values. No rule names a model."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

Fields = dict[str, Any]
VOCABULARY, EXPERTS, POSITIONS, HEAD_WIDTH, RANK = 100, 4, 64, 16, 8


@dataclass(frozen=True)
class Rules:
    """One way to shrink. The first leaves no expert square, since a loader may tell a transposed one by its shape."""

    heads: int = 2
    inner_width: int = 24
    fewest_of_a_kind: int = 1
    fills_unset: bool = False
    splits_rope: bool = False
    is_decoder: bool = False
    keeps_images: bool = False
    keeps_widths: bool = False

    @property
    def width(self) -> int:
        return self.heads * HEAD_WIDTH


RULE_SETS = (
    Rules(),
    Rules(splits_rope=True),
    Rules(fills_unset=True),
    Rules(fills_unset=True, splits_rope=True),
    Rules(is_decoder=True),
    Rules(heads=4, inner_width=64, fewest_of_a_kind=2),
    Rules(heads=1),
    Rules(keeps_images=True),
    Rules(keeps_widths=True),
)

LAYER_COUNT = r"(\w+_)?(num|n)_(\w+_)?(layers?|blocks?|per_stack)|(\w+coder_)?layers|(resampler_)?depth"
LEADING_LAYERS = (
    r"first_k_dense_replace|(num|n)_dense_layers|moe_layer_start_index|\w*layer_index_(start|end)|max_window_layers"
)
LAYER_INDICES = r"\w+_layers|\w*layers?_(ids|indices)|\w+_(indexes|idxs)"
PERIOD = r"\w*(_period|_interval|_pattern|every_n_layers|layer_group_size|(layer|sparse)_step)"
RANDOMNESS = r"\w*(dropout|layerdrop|drop_path|drop_rate|pdrop|drop_prob|jitter|noise|drop_connect|stochastic_depth)\w*"
ROPE_BASE = r"\w*rope_theta|rope_local_base_freq|rotary_emb(edding)?_base"
TOKEN = r"\w*(token_ids?|token_index|(?<!layer)_id)|(bos|eos|pad|unk|mask)_index"
HEAD_COUNT = r"\w*(_heads|heads_per_layer)"
SHARED_HEAD_COUNT = r"\w*(key_value|kv)_\w*heads(_per_layer)?|num_query_groups"
HEAD_WIDTHS = r"\w*(head_?dim|head_size|dim_head|_d_head)|d_kv|kv_channels"
INNER_WIDTH = r"\w*(intermediate|ffn|feed_forward|mlp|expert)\w*_(size|dim)(_mlp)?|d_ff|dff|d_inner|dim_ff|n_inner"
WIDTH = (
    r"\w*(_dims?|_dimension|hidden_size\w*|_channels?|_width|(emb|embedding|put|projection|proj|bottleneck)_size)"
    r"|dim|d_model|d_latents|n_embd|mamba_d_ssm|num_(embeddings|latents)|codebook_size"
)
STAGE_WIDTHS = r"(?!\w*(kernel|patch|window|vocab))\w*(_sizes|_dims?|_channels|channel_size)"
STAGE_DEPTHS = r"depths?|\w*(_repeats|_blocks|_of_layers)|block_sizes"
DERIVED = r"stage_names|_?out_(features|indices)|qk_head_dim|d_head|attention_(head_dim|hidden_size)|mamba_headdim"
NEEDED = (
    r"head_dim|num_key_value_heads|vocab_size|sliding_window|\w+_experts|num_experts_per_tok|moe_intermediate_size"
    r"|indexer_(n_heads|head_dim|budget|compress_ratio)"
)


def shrink(fields: Fields, rules: Rules) -> Fields:
    """Return the fields of a tiny model that has each kind of layer that this one has."""
    return _shrink(fields, rules, tokens={})


def _shrink(original: Fields, rules: Rules, tokens: dict[int, int]) -> Fields:
    fields = {name: value for name, value in original.items() if not _is(DERIVED, name)}
    fields.update(_fewer_layers(fields, rules))
    if rules.fills_unset:
        fields.update(_fill_unset(fields, rules))
    tiny: Fields = {}
    for name, value in fields.items():
        if isinstance(value, dict):
            tiny[name] = _shrink(value, rules, tokens)
        elif _is(TOKEN, name):
            tiny[name] = _each(value, partial(_token, tokens))
        elif _is_list_of_ints(value) and _is(STAGE_DEPTHS, name):
            tiny[name] = [min(depth, max(2, stage + 1) * rules.fewest_of_a_kind) for stage, depth in enumerate(value)]
        elif _is_list_of_ints(value) and _is(STAGE_WIDTHS, name):
            tiny[name] = value if rules.keeps_widths else [_stage_width(width) for width in value]
        else:
            tiny[name] = _each(value, partial(_number, str(name), fields, rules))
    tiny.update(_dependent_sizes(original, tiny, rules))
    return {**tiny, **_switches(tiny, rules), **_images(tiny, rules), **_rope_sections(tiny, rules)}


def _is(pattern: str, name: Any) -> bool:
    return bool(re.fullmatch(pattern, str(name)))


def _is_list_of_ints(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and all(type(item) is int for item in value)


def _ints(fields: Fields, pattern: str) -> dict[str, int]:
    return {name: value for name, value in fields.items() if type(value) is int and _is(pattern, name)}


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_each(item, change) for item in value)
    return change(value) if type(value) in (int, float) else value


def _token(tokens: dict[int, int], token: int) -> int:
    """Move a special token into the vocabulary, and keep distinct ones distinct."""
    return token if token < VOCABULARY // 2 else tokens.setdefault(token, VOCABULARY - 1 - len(tokens))


def _stage_width(width: int) -> int:
    """Shrink the width of a vision model's stage. Equal widths stay equal, and wide stages stay wider."""
    return width if width <= 32 else 32 if width < 256 else 48 if width < 512 else 64


def _number(name: str, fields: Fields, rules: Rules, value: Any) -> Any:
    if _is(RANDOMNESS, name):
        return type(value)(0)
    if _is(ROPE_BASE, name):
        return type(value)(round(value**0.5 / 2))  # so low that a few tokens show whether it came back
    if _is(r"(depth|width)_(multiplier|coefficient)", name):
        return min(value, 0.025)
    limit = _limit(name, fields, rules) if type(value) is int else None
    return value if limit is None else min(value, limit)


def _limit(name: str, fields: Fields, rules: Rules) -> Optional[int]:
    """Return the largest value that a field of this name may keep. The first pattern that fits counts."""
    if _is(SHARED_HEAD_COUNT, name):
        is_grouped = type(fields[name]) is int and fields[name] < (fields.get("num_attention_heads") or 0)
        return max(rules.heads // 2, 1) if is_grouped else rules.heads
    if name == "embed_dim" and "depths" in fields and not rules.keeps_widths:
        return 8  # each stage doubles it
    if _is(r"\w*emb(edding)?_size", name) and fields[name] != fields.get("hidden_size", fields[name]):
        return None if rules.keeps_widths else rules.width // 2  # so that the projection between them stays
    limits = {
        r"\w*vocab(_size\w*)?": VOCABULARY,
        "n_head": 4,  # some releases split these heads in four
        HEAD_COUNT: rules.heads,
        r"qk_(rope|nope)_head_dim|rotary_dim": HEAD_WIDTH // 2,
        HEAD_WIDTHS: HEAD_WIDTH,
        r"\w*experts_per_tok(en)?|moe_(top_?)?k|top_k_experts|n_shared_experts": 2,
        r"num_(groups|codebooks|filters)|index_kpool|\w+_compress_ratio": 2,
        r"\w*_experts|zero_expert_num": EXPERTS,
        r"(\w+_)?n_groups?|num_expert_group|topk_group|o_groups": 1,
        r"\w*(_rank|_lowrank|state_size|d_state)|(mamba_)?chunk_size|index_topk|indexer_budget|attention_window": RANK,
        r"max_\w*(position\w*|seq_len)|n_positions|n_ctx|context_length|num_position_embeddings": POSITIONS,
        INNER_WIDTH: rules.inner_width,
        WIDTH: None if rules.keeps_widths else rules.width,
    }
    return next((limit for pattern, limit in limits.items() if _is(pattern, name)), None)


def _fewer_layers(fields: Fields, rules: Rules) -> Fields:
    """Keep the first layers of each kind, and renumber the fields that speak of layers."""
    counts = _ints(fields, rf"(?!{LEADING_LAYERS}|\w*shared)(?:{LAYER_COUNT})")
    if not counts:
        return {}
    total = counts.get("num_hidden_layers") or max(counts.values())
    indices = {
        name: value
        for name, value in fields.items()
        if _is_list_of_ints(value) and _is(LAYER_INDICES, name) and len(set(value)) == len(value)
    }
    by_layer = {
        name: value
        for name, value in fields.items()
        if isinstance(value, (list, tuple)) and len(value) == total > 2 and name not in indices
    }
    overrides = {int(layer): value for layer, value in (fields.get("per_layer_config") or {}).items()}
    leading, trailing = _ints(fields, LEADING_LAYERS), _ints(fields, r"num_\w*shared_layers")
    traits = [values for values in by_layer.values() if len(set(map(str, values))) < 5]
    traits += [[layer in values for layer in range(total)] for values in indices.values()]
    traits += [[layer < count for layer in range(total)] for name, count in leading.items() if "window" not in name]
    traits += [[layer >= total - count for layer in range(total)] for count in trailing.values()]
    kept = _first_of_each_kind(total, traits, rules.fewest_of_a_kind)
    fewer: Fields = {
        **{name: len(kept) if count == total else min(count, 2) for name, count in counts.items()},
        **{name: min(count, 1) for name, count in counts.items() if _is(r"\w*(sparse|layers_per)\w*", name)},
        **{name: [values[layer] for layer in kept] for name, values in by_layer.items()},
        **{name: [new for new, old in enumerate(kept) if old in values] for name, values in indices.items()},
        **{name: sum(layer < count for layer in kept) for name, count in leading.items()},
        **{name: sum(layer >= total - count for layer in kept) for name, count in trailing.items()},
        **{name: min(period, 2) for name, period in _ints(fields, PERIOD).items()},
        **{name: min(offset, 1) for name, offset in _ints(fields, r"\w*layer_offset").items()},
    }
    for name in filter(partial(_is, r"\w*source_layers"), by_layer):
        fewer[name] = [sum(layer < source for layer in kept) for source in fewer[name]]
    if "block_types" in fields:  # a cycle that repeats through the layers
        fewer["block_types"] = list(dict.fromkeys(fields["block_types"]))
    if overrides:
        fewer["per_layer_config"] = {new: overrides[old] for new, old in enumerate(kept) if old in overrides}
    if "attention_types" in fields and "attention_layers" in fewer:
        fewer["attention_types"] = [[fewer["attention_layers"], 1]]
    return fewer


def _first_of_each_kind(total: int, traits: list[Any], fewest: int) -> list[int]:
    kinds: dict[str, list[int]] = {}
    for layer in range(total):
        kinds.setdefault(str([trait[layer] for trait in traits]), []).append(layer)
    # Hybrid layers may share weights, which takes two to show.
    counts = {kind: 2 if len(kinds) == 1 or "hybrid" in kind else fewest for kind in kinds}
    return sorted(layer for kind, layers in kinds.items() for layer in layers[: counts[kind]])


def _fill_unset(fields: Fields, rules: Rules) -> Fields:
    """Give a value to the fields that a real model always sets, and without which some defaults cannot be built."""
    hybrids = {"conv_bias": ["conv", "full_attention"], "mamba_d_state": ["mamba", "attention"]}
    values = {
        "indexer_kv_heads": 1,
        "layer_types": next((types for name, types in hybrids.items() if name in fields), None),
        "mlp_layer_types": ["dense", "sparse"],
        "vocabulary_map": {"<image>": VOCABULARY - 1},
        "default_language": next(iter(fields.get("languages") or ()), None),
        "pad_token_id": 1,
        "image_token_index": VOCABULARY - 1,
    }
    unset = [name for name, value in fields.items() if value is None]
    filled = {name: 1024 if _is(NEEDED, name) else values.get(name) for name in unset}  # 1024 is shrunk like any size
    if "vision_config" in fields and rules.splits_rope:
        names = ("image_token_id", "video_token_id", "vision_start_token_id")
        filled.update({name: 1024 + number for number, name in enumerate(names) if name not in fields})
    return filled


def _switches(fields: Fields, rules: Rules) -> Fields:
    values = {"use_cache": False, "use_mamba_kernels": False, "dtype": None, "torch_dtype": None}
    if rules.is_decoder and not fields.get("is_encoder_decoder"):
        values["is_decoder"] = True
    return {name: value for name, value in values.items() if name in fields}


def _images(fields: Fields, rules: Rules) -> Fields:
    if rules.keeps_images or not fields.get("image_size"):
        return {}
    if type(fields.get("patch_size")) is int and fields["patch_size"] > 8 and type(fields["image_size"]) is int:
        return {"patch_size": 4, "image_size": 16}
    window = {"window_size": 2} if "depths" in fields and _ints(fields, "window_size") else {}
    return {"image_size": _each(fields["image_size"], partial(min, 64)), **window}


def _dependent_sizes(original: Fields, fields: Fields, rules: Rules) -> Fields:
    """Return the sizes that must agree with others, once those have been shrunk."""
    sizes: Fields = {}
    if original.get("head_dim") and original["head_dim"] == original.get("qk_rope_head_dim"):
        sizes["head_dim"] = fields["qk_rope_head_dim"]
    for heads, width, expand in (
        ("mamba_n_heads", "mamba_d_head", "mamba_expand"),
        ("num_heads", "head_dim", "expand"),
    ):
        if all(type(fields.get(name)) is int for name in (heads, width, expand)):
            sizes[heads] = (fields.get("mamba_d_ssm") or fields[expand] * fields["hidden_size"]) // fields[width]
    if "axial_pos_shape" in fields:
        sizes.update(axial_pos_shape=[2, 4], axial_pos_embds_dim=[RANK, rules.width - RANK])
    if isinstance(layers := fields.get("vision_feature_layer"), (list, tuple)):
        sizes["vision_feature_layer"] = [min(layer, 1) for layer in layers]
    return sizes


def _rope_sections(fields: Fields, rules: Rules) -> Fields:
    """Divide a head's rotary pairs among time, height and width, as models of images and text do."""
    name = "rope_parameters" if "rope_parameters" in fields else "rope_scaling"
    rope = fields.get(name) or {"type": "default", "rope_type": "default"}
    if "mrope_section" not in rope and not (rules.splits_rope and name in fields and "rope_type" in rope):
        return {}
    share = rope.get("partial_rotary_factor") or fields.get("partial_rotary_factor") or 1
    pairs = (fields.get("qk_rope_head_dim") or int(HEAD_WIDTH * share)) // 2
    return {name: {**rope, "mrope_section": [pairs // 3, pairs // 3, pairs - pairs // 3 * 2]}}
