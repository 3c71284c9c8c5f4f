"""Shrink the fields of a transformers config by their names and values. No rule names a model."""

import re
from dataclasses import dataclass
from typing import Any

Fields = dict[str, Any]
VOCABULARY, HEADS, EXPERTS, POSITIONS, STAGE_WIDTH = 100, 2, 4, 64, 16


@dataclass(frozen=True)
class Rules:
    """One way to shrink. No matrix is square by default, since a loader may tell a transposed one by its shape."""

    width: int = 32
    inner_width: int = 24
    image_size: int = 64  # 0 keeps the sizes of images and patches
    keeps_stage_widths: bool = False
    is_decoder: bool = False
    splits_rope: bool = False


RULE_SETS = (
    Rules(),
    Rules(splits_rope=True),
    Rules(inner_width=32, is_decoder=True),
    Rules(image_size=0),
    Rules(keeps_stage_widths=True),
)

LAYERS = r"(\w+_)?(num|n)_(\w+_)?(layers?|blocks)|(\w+coder_)?layers|(resampler_)?depth"
LAYER_INDICES = r"\w+_layers|\w*layers?_(ids|indices)|\w+_(indexes|idxs)"
LEADING_LAYERS = r"first_k_dense_replace|(num|n)_dense_layers|moe_layer_start_index|max_window_layers"
PERIOD = r"\w*(_period|_interval|_pattern|every_n_layers|layer_group_size|layer_step)"
RANDOMNESS = r"\w*(dropout|layerdrop|drop_path|drop_rate|pdrop|drop_prob|jitter|noise|drop_connect|stochastic_depth)\w*"
ROPE_BASE = r"\w*rope_theta|rope_local_base_freq|rotary_emb(edding)?_base"
TOKEN = r"\w*(token_ids?|token_index|_id)|(bos|eos|pad|unk|mask)_index"
HEAD_COUNT = r"\w*(_heads?|heads_per_layer)|num_query_groups"
SHARED_HEAD_COUNT = r"\w*(key_value|kv)_\w*heads(_per_layer)?|num_query_groups"
HEAD_WIDTH = r"\w*(head_?dim|head_size|dim_head|d_head)|d_kv|kv_channels"
INNER_WIDTH = r"\w*(intermediate|ffn|feed_forward|mlp|expert)\w*_(size|dim)(_mlp)?|d_ff|dff|d_inner|dim_ff|n_inner"
WIDTH = (
    r"\w*(_dims?|_dimension|hidden_size\w*|_channels?|_width|(emb|embedding|put|projection|proj|bottleneck)_size)"
    r"|dim|d_model|d_latents|n_embd"
)
STAGE_WIDTHS = r"\w*(_sizes|_dims?|_channels|channel_size)"
STAGE_DEPTHS = r"depths?|\w*(_repeats|_blocks|_of_layers)|block_sizes"


def shrink(fields: Fields, rules: Rules) -> Fields:
    """Return the fields of a tiny model that has each kind of layer that this one has."""
    return _shrink(fields, rules, tokens={})


def _is(pattern: str, name: Any) -> bool:
    return bool(re.fullmatch(pattern, str(name)))


def _shrink(fields: Fields, rules: Rules, tokens: dict[int, int]) -> Fields:
    tiny = {}
    for name, value in {**fields, **_fewer_layers(fields)}.items():
        if isinstance(value, dict):
            tiny[name] = _shrink(value, rules, tokens)
        elif _is(TOKEN, name) and "layer" not in name:
            tiny[name] = _each(value, lambda token: _token(token, tokens))
        elif isinstance(value, (list, tuple)) and (stages := _stages(name, value, rules)):
            tiny[name] = stages
        else:
            tiny[name] = _each(value, lambda number, name=str(name): _number(name, number, fields, rules))
    tiny.update(_related_fields(fields, tiny, rules))
    return tiny


def _each(value: Any, change: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_each(item, change) for item in value)
    return change(value) if type(value) in (int, float) else value


def _token(token: int, tokens: dict[int, int]) -> int:
    """Move a special token into the vocabulary, and keep distinct ones distinct."""
    return token if token < VOCABULARY // 2 else tokens.setdefault(token, VOCABULARY - 1 - len(tokens))


def _stages(name: str, values: Any, rules: Rules) -> Any:
    """Shrink a list that has one number for each stage of a vision model."""
    if not values or any(type(value) is not int for value in values):
        return None
    if _is(STAGE_DEPTHS, name):
        return [min(value, 2 if stage == 0 else 1) for stage, value in enumerate(values)]
    if _is(STAGE_WIDTHS, name) and max(values) > 32:
        if rules.keeps_stage_widths:
            return values
        return [value if value < 8 else STAGE_WIDTH * (1 + sorted(set(values)).index(value)) for value in values]
    return None


def _number(name: str, value: Any, fields: Fields, rules: Rules) -> Any:
    if _is(RANDOMNESS, name):
        return type(value)(0)
    if _is(ROPE_BASE, name):
        return type(value)(round(value**0.5 / 2))
    if type(value) is float:
        return value
    head_width = rules.width // HEADS
    shares_heads = value < (fields.get("num_attention_heads") or 0) if _is(SHARED_HEAD_COUNT, name) else False
    limits = (
        (r"\w*vocab(_size\w*)?", VOCABULARY),
        (SHARED_HEAD_COUNT, 1 if shares_heads else HEADS),
        (HEAD_COUNT, HEADS),
        (r"qk_(rope|nope)_head_dim|rotary_dim", head_width // 2),
        (HEAD_WIDTH, head_width),
        (r"\w*experts_per_tok(en)?|moe_(top_?)?k|top_k_experts", 2),
        (r"\w*_experts|zero_expert_num", EXPERTS),
        (r"(\w+_)?n_groups?|num_expert_group|topk_group|o_groups", 1),
        (r"\w*(_rank|state_size|d_state|chunk_size|index_topk)", 8),
        (r"max_\w*(position\w*|seq_len)|n_positions|n_ctx|context_length", POSITIONS),
        (INNER_WIDTH, rules.inner_width),
        (WIDTH, rules.width),
    )
    return next((min(value, limit) for pattern, limit in limits if _is(pattern, name)), value)


def _fewer_layers(fields: Fields) -> Fields:
    """Keep the first layer of each kind, and at least two."""
    counts = {
        name: value
        for name, value in fields.items()
        if type(value) is int and _is(LAYERS, name) and not _is(LEADING_LAYERS + r"|\w*shared\w*", name)
    }
    if not counts:
        return {}
    total = counts.get("num_hidden_layers") or max(counts.values())
    lists = {name: value for name, value in fields.items() if isinstance(value, (list, tuple))}
    indices = {
        name: value
        for name, value in lists.items()
        if _is(LAYER_INDICES, name) and all(type(i) is int for i in value) and len(set(value)) == len(value)
    }
    by_layer = {name: value for name, value in lists.items() if len(value) == total > 2 and name not in indices}
    leading = {name: value for name, value in fields.items() if type(value) is int and _is(LEADING_LAYERS, name)}
    kinds: dict[str, int] = {}
    for layer in range(total):
        kind = [values[layer] for values in by_layer.values() if len(set(map(str, values))) < 5]
        kind += [layer in values for values in indices.values()]
        kind += [layer < count for name, count in leading.items() if "window" not in name]
        kinds.setdefault(str(kind), layer)
    kept = sorted(kinds.values())
    kept = kept if len(kept) > 1 else list(range(min(total, 2)))
    return {
        **{name: len(kept) if count == total else min(count, 2) for name, count in counts.items()},
        **{name: [values[layer] for layer in kept] for name, values in by_layer.items()},
        **{name: [new for new, old in enumerate(kept) if old in values] for name, values in indices.items()},
        **{name: sum(layer < count for layer in kept) for name, count in leading.items()},
        **{name: min(value, 2) for name, value in fields.items() if type(value) is int and _is(PERIOD, name)},
        **{
            name: min(value, 1)
            for name, value in fields.items()
            if type(value) is int and _is(r"\w*layer_offset", name)
        },
    }


def _related_fields(fields: Fields, tiny: Fields, rules: Rules) -> Fields:
    """Return the fields whose values depend on others, or are set outright."""
    fixed = {"use_cache": False, "dtype": None, "torch_dtype": None}
    related: Fields = {name: value for name, value in fixed.items() if name in fields}
    if rules.is_decoder and "is_decoder" in fields and not fields.get("is_encoder_decoder"):
        related["is_decoder"] = True
    if rules.image_size and type(fields.get("image_size")) is int:
        related["image_size"] = min(fields["image_size"], rules.image_size)
        if type(fields.get("patch_size")) is int and fields["patch_size"] > 8:
            related.update(patch_size=4, image_size=16)
    if "mrope_section" in fields or (rules.splits_rope and "rope_theta" in fields and "rope_type" in fields):
        pairs = int(rules.width // HEADS * (fields.get("partial_rotary_factor") or 1)) // 2
        related["mrope_section"] = [pairs // 3, pairs // 3, pairs - pairs // 3 * 2]
    return related
