import json
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).parents[2] / "matrix/workloads/hf-trainer"
# The tiny model must keep a weight with each of these in its name.
PARTS = {
    "deepseek_v3.DeepseekV3ForCausalLM": ["0.mlp.up_proj", "1.mlp.experts", "1.mlp.shared_experts"],
    "jamba.JambaForCausalLM": ["mamba.", "self_attn.", "experts."],
    "llava.LlavaForConditionalGeneration": ["vision_tower.", "multi_modal_projector."],
    "nllb-moe.NllbMoeForConditionalGeneration": ["0.ffn.fc1", "1.ffn.experts"],
    "swin.SwinForImageClassification": ["downsample."],
}
SCRIPT = """
import json, sys, unittest
import hf_models, torch

found = {"members": hf_models.members(), "skips": []}
for member in sys.argv[1:]:
    config = hf_models.tiny_config(member)
    model, twin, other = (hf_models.build(member, config, seed).train() for seed in (1, 1, 2))
    found[member] = {
        "sizes": {name: weight.numel() for name, weight in model.named_parameters()},
        "same": [torch.equal(hf_models.logits(model), hf_models.logits(each)) for each in (twin, other)],
    }
for member in ("llama.NoSuchModel", "pix2struct.Pix2StructForConditionalGeneration"):
    try:
        hf_models.tiny_config(member)
    except unittest.SkipTest as skip:
        found["skips"].append(str(skip))
try:
    hf_models._prove("llama.LlamaForCausalLM", hf_models.default_config("llama.LlamaForCausalLM"))
except ValueError as error:
    found["full size"] = str(error)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(environments):
    command = [environments["torch2.13"].interpreter, "-c", SCRIPT, *PARTS]
    output = subprocess.run(command, cwd=FOLDER, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("member", PARTS)
def test_a_tiny_model_keeps_each_kind_of_layer_and_depends_only_on_its_seed(found, member):
    sizes = found[member]["sizes"]
    assert member in found["members"]
    assert sum(sizes.values()) < 200_000
    assert [part for part in PARTS[member] if not any(part in name for name in sizes)] == []
    assert found[member]["same"] == [True, False]


def test_a_model_that_cannot_be_had_is_skipped_with_the_reason(found):
    unknown, unbuilt = found["skips"]
    assert "does not register llama.NoSuchModel" in unknown
    assert unbuilt.startswith("could not be built: ") and "flattened_patches" in unbuilt


def test_a_large_model_is_refused_before_it_is_allocated(found):
    assert "over 5,000,000 parameters" in found["full size"]
