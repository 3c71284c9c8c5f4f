"""`convert --like` pours a checkpoint into what the new code wrote, and the new code then goes on as the old would."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from compat.judge.differences import content_key
from compat.model.errors import UsageError
from compat.stacks.environments import prepare
from compat.stacks.references import find_stacks
from tests.checkpoints.flows import compare, convert, leaves
from tests.conftest import slow


def run(environment, script, *arguments):
    command = [environment.interpreter, "-P", "-W", "ignore", Path(__file__).with_name(script), *arguments]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return json.loads(lines[-1]) if lines else None


@pytest.fixture(scope="module")
def saved(tmp_path_factory, environments):
    folder = tmp_path_factory.mktemp("like")
    run(environments["0.6"], "like_jax.py", "old", folder)
    run(environments["0.11"], "like_jax.py", "new", folder)
    run(environments["torch2.13"], "like_torch.py", "save", folder)
    return folder


@pytest.fixture
def pour(saved, readers, tmp_path):
    def poured(source, like, target="out.pt", **options):
        to = "torch" if like.endswith(".pt") else "dcp" if like.endswith("dcp") else "orbax"
        return convert(readers, saved / source, tmp_path / target, to, like=saved / like, **options)

    return poured


def refusal(pour, tmp_path, *arguments, **options):
    with pytest.raises(UsageError, match="nothing was written") as error:
        pour(*arguments, **options)
    assert not list(tmp_path.iterdir())
    return str(error.value)


def options_in(text, name):
    words = shlex.split(next(line for line in text.splitlines() if f"give {name} " in line).partition(" give ")[2])
    return words[1::2]


def values(readers, path):
    return {name: content_key(leaf.record) for name, leaf in leaves(readers, path).items()}


def test_nnx_with_two_dropouts_resumes_after_one_command(saved, cli, environments, tmp_path):
    done = cli("convert", saved / "nnx-old", "new", "--for", "0.11", "--like", saved / "nnx-fresh", "--json")
    assert done.status == 0, done.output
    kept = {move["target"] for move in json.loads(done.stdout)["mapping"] if move["source"] is None}
    assert kept == {"net/late/rngs/key/value", "net/late/rngs/count/value"}
    step, summary, masks_are_alike = run(environments["0.11"], "like_jax.py", "resume", tmp_path / "new")
    assert (step, summary, masks_are_alike) == (2, json.loads((saved / "nnx.json").read_text()), False)


def test_torch_goes_on_with_the_same_losses_or_gives_the_same_output(pour, saved, environments, tmp_path):
    said = {
        target: pour(source, fresh, target)
        for source, fresh, target in [
            ("old.pt", "plain-0.pt", "plain-from-step-0.pt"),
            ("old.pt", "renamed-1.pt", "renamed-from-step-1.pt"),
            ("old.pt", "reordered-0.pt", "reordered-from-step-0.pt"),
            ("vision", "vision.pt", "vision.pt"),
        ]
    }
    said["by name"] = pour("old.pt", "reordered-dcp", "reordered-by-name", drops=["^losses"])
    said["by index"] = pour("old-dcp", "reordered-1.pt", "reordered-by-index.pt", fresh=["^losses"])
    shutil.copy(saved / "vision.npz", tmp_path)
    resumed, losses = run(environments["torch2.13"], "like_torch.py", "resume", tmp_path), saved / "losses.json"
    assert max(resumed.pop("vision.pt")) < 1e-4
    for name, found in resumed.items():
        assert found[-3:] == json.loads(losses.read_text())[-3:], name
    assert resumed["plain-from-step-0.pt"] == resumed["renamed-from-step-1.pt"] == json.loads(losses.read_text())
    assert "param_groups/0/decoupled_weight_decay\n" in said["plain-from-step-0.pt"]
    assert "params/Dense_0/kernel -> out.weight (axes 1,0)" in said["vision.pt"]
    assert "params/Conv_0/kernel -> features.0.weight (axes 3,2,0,1)" in said["vision.pt"]


def test_the_way_back_to_flax_gives_the_same_bits_and_compare_checks_the_way_there(pour, saved, readers, tmp_path):
    pour("vision", "vision.pt")
    convert(readers, tmp_path / "out.pt", tmp_path / "back/7", "orbax", like=saved / "vision")
    assert compare(readers, saved / "vision", tmp_path / "back").is_same
    asked = {
        "drops": ["Norm|norm|Embed|tokens|features.1"],
        "renames": [("params/Conv_0/", "features.0."), ("params/Dense_0/", "out."), ("kernel", "weight")],
    }
    sides, both = (saved / "vision", tmp_path / "out.pt"), [("Dense_0/kernel", ()), ("Conv", (3, 2, 0, 1))]
    assert compare(readers, *sides, transposes=both, **asked).is_same
    assert list(compare(readers, *sides, transposes=both[1:], **asked).differing) == ["out.weight"]
    with pytest.raises(UsageError, match=r"4 dimensions.*kernel=3,2,0,1"):
        compare(readers, *sides, transposes=[("kernel", ())], **asked)
    convert(readers, sides[0], tmp_path / "by-hand.safetensors", "safetensors", transposes=both, **asked)
    assert compare(readers, tmp_path / "by-hand.safetensors", sides[1], drops=asked["drops"]).is_same


def test_a_kernel_that_was_renamed_by_hand_is_still_transposed(pour):
    renames = [("params/Dense_0/", "out."), ("out.kernel", "out.weight")]
    assert "-> out.weight (axes 1,0)" in pour("vision", "vision.pt", renames=renames)


def test_the_step_and_its_metadata_are_the_sources(pour, saved, readers, tmp_path):
    pour("noted-old", "noted-fresh", "run")
    assert [step.name for step in (tmp_path / "run").iterdir()] == ["30"]
    assert compare(readers, saved / "noted-old", tmp_path / "run").is_same


def test_a_run_needs_a_step(pour, tmp_path):
    assert "as in TARGET/500" in refusal(pour, tmp_path, "vision.pt", "vision", "run")


def test_two_candidates_are_refused_with_the_renames_that_settle_them(pour, saved, readers, tmp_path):
    said = refusal(pour, tmp_path, "ab.pt", "xy.pt")
    assert "x.weight could be a.weight or b.weight" in said
    pour("ab.pt", "xy.pt", renames=[tuple(each.split("=")) for each in options_in(said, "--rename")])
    assert values(readers, tmp_path / "out.pt")["y.weight"] == values(readers, saved / "ab.pt")["b.weight"]


def test_layers_with_other_numbers_keep_their_order(pour, saved, readers, tmp_path):
    said = refusal(pour, tmp_path, "024.pt", "246.pt")  # 2 and 4 may have kept their numbers
    pour("024.pt", "246.pt", renames=[tuple(each.split("=")) for each in options_in(said, "--rename")])
    pour("024.pt", "036.pt", "by-itself.pt")
    for name in ("out.pt", "by-itself.pt"):
        assert list(values(readers, tmp_path / name).values()) == list(values(readers, saved / "024.pt").values())


def test_moments_follow_their_weights_when_one_layer_takes_the_place_of_another(pour, saved, readers, tmp_path):
    pour("adam-abc.pt", "adam-bcd.pt", drops=[r"^model/a\."], fresh=[r"^model/d\."])
    old, new = values(readers, saved / "adam-abc.pt"), values(readers, tmp_path / "out.pt")
    moments = [new.get(f"optimizer/state/{number}/exp_avg") for number in range(6)]
    assert moments == [*(old[f"optimizer/state/{number}/exp_avg"] for number in range(2, 6)), None, None]


def test_a_weight_is_not_transposed_without_its_moments(pour, tmp_path):
    weight = [("model/a.weight", ())]
    assert "not their state" in refusal(pour, tmp_path, "adam-abc.pt", "adam-abc.pt", transposes=weight)
    assert pour("adam-abc.pt", "adam-abc.pt", transposes=[*weight, ("state/0/", ())]).count("(axes 1,0)") == 3


def test_lightnings_best_files_are_the_sources(pour, saved, readers, tmp_path):
    pour("best-x.pt", "best-y.pt")
    assert compare(readers, saved / "best-x.pt", tmp_path / "out.pt").is_same


def test_of_two_models_one_must_be_dropped_but_not_both(pour, saved, readers, tmp_path):
    assert "a.weight could be ema/a.weight or model/a.weight" in refusal(pour, tmp_path, "with-ema.pt", "a.pt")
    assert "No value of SOURCE" in refusal(pour, tmp_path, "with-ema.pt", "a.pt", drops=["."], fresh=["."])
    pour("with-ema.pt", "a.pt", drops=["^model/"])
    assert values(readers, tmp_path / "out.pt")["a.bias"] == values(readers, saved / "with-ema.pt")["ema/a.bias"]


@pytest.mark.parametrize(
    ("source", "fresh", "reason"),
    [
        ("a.pt", "ab.pt", "no value for 2 leaves"),
        ("ab.pt", "a.pt", "no place for 2 leaves"),
        ("wide.pt", "a.pt", "a.weight is [4, 6], and FRESH's a.weight is [4, 4]"),
    ],
)
def test_what_is_open_is_refused_and_the_options_shown_settle_it(source, fresh, reason, pour, tmp_path):
    said = refusal(pour, tmp_path, source, fresh)
    assert reason in said
    options = {key: options_in(said, name) for key, name in (("fresh", "--fresh"), ("drops", "--drop")) if name in said}
    assert pour(source, fresh, **options).startswith("CONVERTED")


@pytest.mark.parametrize(
    ("source", "fresh", "reason"),
    [
        ("half.pt", "a.pt", "bfloat16 in SOURCE and float32 in FRESH"),
        ("ab.pt", "tied.pt", "a.weight and b.weight differ, but are one tensor in FRESH"),
    ],
)
def test_what_would_change_a_value_is_refused(source, fresh, reason, pour, tmp_path):
    assert reason in refusal(pour, tmp_path, source, fresh)


def test_a_tied_weight_that_was_stored_once_fills_both_places(pour, saved, readers, tmp_path):
    pour("tied.safetensors", "tied.pt", allow=["metadata"])  # the header names the weight that was left out
    assert values(readers, tmp_path / "out.pt") == values(readers, saved / "tied.pt")


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((), "give the format with --to"),
        (("--to", "torch", "--fresh", "a"), "needs --like"),
        (("--to", "torch", "--transpose", "a=1,1"), "no order of axes"),
        (("--like", "missing"), "missing"),
    ],
)
def test_wrong_options_are_named(arguments, error, cli, saved):
    done = cli("convert", saved / "a.pt", "out.pt", "--for", "torch2.13", *arguments)
    assert (done.status, error in done.output) == (2, True), done.output


@pytest.mark.parametrize(
    ("kind", "saver"), [slow("mixtral", None), slow("mixtral", "4.51.3"), slow("llava", None), slow("llava", "4.51.3")]
)
def test_a_trainer_resumes_a_model_whose_weights_it_fuses_or_renames(kind, saver, readers, environments, tmp_path):
    new = environments["torch2.13"]
    named = f"transformers=={saver},torch==2.13.0"
    old = prepare(find_stacks([named])[named][0], print) if saver else new
    losses = run(old, "like_trainer.py", kind, tmp_path / "old", "5")
    run(new, "like_trainer.py", kind, tmp_path / "fresh", "1")
    convert(readers, tmp_path / "old/checkpoint-2", tmp_path / "new", "torch", like=tmp_path / "fresh")
    resumed = run(new, "like_trainer.py", kind, tmp_path / "out", "5", tmp_path / "new/checkpoint-2")
    assert resumed == pytest.approx(losses[2:], rel=1e-4)
