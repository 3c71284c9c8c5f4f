"""Folders are held to the rules of the library that will resume from them. The names are those that each writes."""

import argparse
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from compat.checkpoints.files import DamageError
from compat.checkpoints.resize import at_world_size
from tests.checkpoints.flows import whole

ARRAY = {"w": np.ones(2)}
TRACKER = "latest_checkpointed_iteration.txt"


def lay_out(folder, files):
    """Write text as it is, a .json as JSON, and anything else in the container of torch.save."""
    for name, contents in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str) or file.suffix == ".json":
            file.write_text(contents if isinstance(contents, str) else json.dumps(contents))
        else:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("archive/data.pkl", pickle.dumps(contents))
    return folder


def remove(folder, pattern):
    paths = list(folder.glob(pattern))
    assert paths
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def deepspeed(tag, dp=2, mp=2, stage=2):
    state = {**ARRAY, "dp_world_size": dp, "mp_world_size": mp, "optimizer": None if stage else ARRAY}
    state["param_shapes"] = [{"w": [2]}] if stage else None
    files = {}
    for data, model in ((f"zero_pp_rank_{d}_", f"mp_rank_{m:02}") for d in range(dp) for m in range(mp)):
        files[f"{tag}/{data * (stage == 3)}{model}_model_states.pt"] = state
        files |= {f"{tag}/bf16_{data}{model}_optim_states.pt": ARRAY} if stage else {}
    return files


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("latest", "latest is missing"),
        ("global_step9", "names the tag global_step9, which is missing"),
        ("*9/*", "global_step9 holds no checkpoint"),
        ("*9/*optim_states.pt", "rank_0_mp_rank_00_optim_states.pt and 3 others are missing"),
        ("*9/*mp_rank_01*", "mp_rank_01_model_states.pt"),
        ("*9/*mp_rank_00_model*", "mp_rank_00_model_states.pt"),
        ("*9/*zero_pp_rank_1_*", "zero_pp_rank_1_mp_rank_00_optim_states.pt"),
        ("*9/bf16_zero_pp_rank_1_mp_rank_01*", "zero_pp_rank_1_mp_rank_01_optim_states.pt is missing"),
    ],
)
def test_deepspeed_needs_its_tracker_and_the_files_of_every_rank(tmp_path, stage, pattern, cause):
    files = {**deepspeed("global_step5", stage=stage), **deepspeed("global_step9", stage=stage)}
    assert whole(lay_out(tmp_path, {**files, "latest": "global_step9"})).steps == [tmp_path / "global_step9"]
    remove(tmp_path, pattern)
    with pytest.raises(DamageError, match=cause):
        whole(tmp_path)


def test_deepspeed_takes_any_tag_that_latest_names_and_no_other(tmp_path):
    lay_out(tmp_path, {**deepspeed("best"), **deepspeed("global_step9"), "latest": "best\n"})
    found = whole(tmp_path)
    assert (found.base, found.other_steps) == (tmp_path / "best", [tmp_path / "global_step9"])
    for text, cause in (("", "latest is empty"), ("final", "the tag final"), ("global_step_9", "which is missing")):
        with pytest.raises(DamageError, match=cause):
            whole(lay_out(tmp_path, {"latest": text}))
    assert len(whole(tmp_path / "best").items) == 6


def test_accelerate_names_deepspeeds_tags_itself(tmp_path):
    files = {**deepspeed("pytorch_model", 1, 1), **deepspeed("pytorch_model_1", 1, 1), "random_states_0.pkl": ARRAY}
    assert len(whole(lay_out(tmp_path, files)).items) == 5


def megatron(step, tensor=2, pipeline=2):
    sizes = {"tensor_model_parallel_size": tensor, "pipeline_model_parallel_size": pipeline}
    state = {"args": argparse.Namespace(**sizes, use_distributed_optimizer=True), "model": ARRAY, "optimizer": {}}
    ranks = [f"mp_rank_{t:02}" + f"_{p:03}" * (pipeline > 1) for t in range(tensor) for p in range(pipeline)]
    return {f"{step}/{rank}/{file}": state for rank in ranks for file in ("model_optim_rng.pt", "distrib_optim.pt")}


@pytest.mark.parametrize(
    ("files", "fitting", "refused"),
    [
        ({**deepspeed("t", 4, 2), "latest": "t"}, [8], [2, 4, 16]),
        ({**deepspeed("t", 2, 1, stage=3), "latest": "t"}, [2], [1, 4]),
        ({**deepspeed("t", 4, 2, stage=0), "latest": "t"}, [2, 8, 16], [1, 3]),
        ({**megatron("iter_0000005"), TRACKER: "5"}, [4, 8, 64], [2, 6]),
        ({**megatron("iter_0000005", 1, 1), TRACKER: "5"}, [1, 8], []),
        ({f"dp_rank_{d}_tp_rank_{t}.pt": ARRAY for d in range(3) for t in range(2)}, [6], [2, 3, 12]),
    ],
)
def test_a_model_parallel_rank_is_no_rank_of_the_world(tmp_path, files, fitting, refused):
    found = whole(lay_out(tmp_path, files))
    assert [world for world in (*fitting, *refused) if at_world_size(found, world)[0]] == fitting


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (TRACKER, "is missing, so Megatron loads nothing"),
        ("iter_0000005", "names step 5, which is missing"),
        ("*5/mp_rank_01_*", "mp_rank_01_000 and 1 other are missing"),
        ("*5/mp_rank_01_001/model*", "mp_rank_01_001/model_optim_rng.pt is missing"),
        ("*5/*/distrib_optim.pt", "distrib_optim.pt and 3 others are missing"),
    ],
)
def test_megatron_needs_its_tracker_and_the_files_of_every_rank(tmp_path, pattern, cause):
    lay_out(tmp_path, {**megatron("iter_0000005"), **megatron("iter_0000009"), **megatron("release"), TRACKER: "5\n"})
    assert whole(tmp_path).base == tmp_path / "iter_0000005"
    remove(tmp_path, pattern)
    with pytest.raises(DamageError, match=cause):
        whole(tmp_path)


def test_megatrons_release_is_no_resume(tmp_path):
    for text, cause in (("release", "names release, which is missing"), ("", "neither a number nor release")):
        with pytest.raises(DamageError, match=cause):
            whole(lay_out(tmp_path, {**megatron("iter_0000005"), TRACKER: text}))
    with pytest.raises(DamageError, match="starts at iteration 0, passing over iter_0000005"):
        whole(lay_out(tmp_path, {**megatron("release"), TRACKER: "release"}))
    remove(tmp_path, "iter_*")
    with pytest.raises(DamageError, match=r"starts at iteration 0\. To check those weights alone, give .*/release"):
        whole(tmp_path)
    assert "the weights alone" in whole(tmp_path / "release").caveats[0]


@pytest.mark.parametrize("name", ["common.pt", "metadata.json"])
def test_megatrons_distributed_checkpoint_needs_the_files_beside_dcps(samples, tmp_path, name):
    step = shutil.copytree(samples / "dcp", tmp_path / "iter_0000005")
    lay_out(step, {"common.pt": {"iteration": 5}, "metadata.json": {"sharded_backend": "torch_dist"}})
    assert len(whole(step).items) == 2
    remove(step, name)
    with pytest.raises(DamageError, match=f"{name} is missing"):
        whole(step)


class Device:
    """It is pickled as torch.device is: as a call with its type."""

    def __init__(self, kind):
        self.kind = kind

    def __reduce__(self):
        return Device, (self.kind,)


def trainer(folder, device="cuda", **arguments):
    state = argparse.Namespace(num_processes=1, device=Device(device))
    files = dict.fromkeys(("pytorch_model.bin", "optimizer.pt", "scheduler.pt", "rng_state.pth"), ARRAY)
    files["training_args.bin"] = argparse.Namespace(per_device_train_batch_size=8, distributed_state=state, **arguments)
    return lay_out(folder / "checkpoint-5", {**files, "trainer_state.json": {"global_step": 5, "log_history": []}})


def test_an_fp16_trainer_needs_its_scaler_where_it_has_one(tmp_path):
    assert not whole(trainer(tmp_path, "cpu", fp16=True)).caveats
    step = trainer(tmp_path, fp16=True)
    with pytest.raises(DamageError, match=r"scaler\.pt is missing"):
        whole(tmp_path)
    [caveat] = whole(lay_out(step, {"config.json": {"transformers_version": "4.48.3"}})).caveats
    assert "saves no scaler.pt" in caveat
    assert not whole(lay_out(step, {"scaler.pt": {"scale": 1024.0}})).caveats


@pytest.mark.parametrize("has_arguments", [True, False])
@pytest.mark.parametrize("name", ["optimizer.pt", "scheduler.pt", "rng_state.pth", "pytorch_model.bin"])
def test_the_trainer_reads_no_backup(tmp_path, name, has_arguments):
    step = trainer(tmp_path)
    if not has_arguments:
        remove(step, "training_args.bin")
    whole(step)
    (step / name).rename(step / f"{name}.bak")
    with pytest.raises(DamageError, match=f"{name} is missing|lacks the model's weights"):
        whole(step)


def test_the_trainer_takes_a_step_that_says_that_it_is_incomplete(tmp_path):
    lay_out(trainer(tmp_path), {"checkpoint-is-incomplete.txt": "in progress"})
    with pytest.raises(DamageError, match=r"checkpoint-is-incomplete\.txt says"):
        whole(tmp_path)


ACCELERATE = dict.fromkeys(("optimizer.bin", "scheduler.bin", "random_states_0.pkl"), ARRAY)
UNET = {"unet/config.json": {"_diffusers_version": "0.30.0"}, "unet/diffusion_pytorch_model.bin": ARRAY}


@pytest.mark.parametrize(
    ("weights", "lost", "cause"),
    [
        (UNET, "unet", r"model\.safetensors is missing"),
        (UNET, "unet/config.json", r"unet/config\.json is missing"),
        ({**UNET, "text_encoder/pytorch_model.bin": ARRAY}, "unet/*.bin", "so the model has no weights"),
        ({**UNET, "unet_ema/diffusion_pytorch_model.bin": ARRAY, "unet_ema/config.json": {}}, "unet", "is missing"),
        ({"pytorch_lora_weights.bin": ARRAY}, "optimizer.bin", r"optimizer\.bin is missing"),
        ({"pytorch_model.bin": ARRAY, "pytorch_model_1.bin": ARRAY}, "pytorch_model.bin", "model.bin is missing"),
    ],
)
def test_accelerate_leaves_the_weights_to_hooks_such_as_those_of_diffusers(tmp_path, weights, lost, cause):
    step = lay_out(tmp_path / "checkpoint-500", {**ACCELERATE, **weights})
    assert whole(tmp_path).steps == [step]
    remove(step, lost)
    with pytest.raises(DamageError, match=cause):
        whole(tmp_path)


@pytest.mark.parametrize("begun", [{}, {"log.txt": "saving"}])
def test_accelerate_takes_the_highest_number_whatever_it_holds(tmp_path, begun):
    lay_out(tmp_path / "checkpoint_9", {**ACCELERATE, "pytorch_model.bin": ARRAY})
    (tmp_path / "checkpoint_10").mkdir()
    lay_out(tmp_path / "checkpoint_10", begun)
    with pytest.raises(DamageError, match=r"(?s)checkpoint_10 holds no .* accelerate takes.*before it is .*_9"):
        whole(tmp_path)


def test_orbax_passes_over_a_partial_save_but_not_over_an_empty_step(copy_of):
    run = copy_of("run")
    lay_out(run, {"11.partial_save/params/_METADATA": "{"})
    assert (whole(run).steps, whole(run).unfinished) == ([run / "10"], [run / "11.partial_save"])
    with pytest.raises(DamageError, match="yet Orbax takes that step"):
        whole(lay_out(run, {"11/log.txt": "saving"}))


@pytest.mark.parametrize(
    ("name", "text", "opens"),
    [
        ("metrics/metrics", "", False),
        ("_CHECKPOINT_METADATA", "[]", False),
        ("_CHECKPOINT_METADATA", '{"commit_timestamp_nsecs": "now"}', False),
        ("_CHECKPOINT_METADATA", '{"item_han', True),
        ("params/_METADATA", "", True),
    ],
)
def test_a_manager_reads_the_metrics_and_the_metadata_of_every_step(copy_of, name, text, opens):
    run = lay_out(copy_of("run"), {f"9/{name}": text})
    assert whole(run / "10").items
    if opens:
        assert whole(run).steps == [run / "10"]
    else:
        with pytest.raises(DamageError, match=f"9/{name} is .*cannot open the run") as raised:
            whole(run)
        assert "the step before it" not in str(raised.value)


@pytest.mark.parametrize("given", ["../run", "../run/", "../run/10/..", "link", "link/../run", "../é 1% #?[a]:b"])
def test_any_way_to_write_the_path_gives_the_same_items(copy_of, tmp_path, monkeypatch, given):
    shutil.copytree(copy_of("run"), tmp_path / "é 1% #?[a]:b")
    (tmp_path / "here").mkdir()
    (tmp_path / "here/link").symlink_to("../run")
    monkeypatch.chdir(tmp_path / "here")
    assert [item.name for item in whole(Path(given)).items] == ["ema_1", "loader_0", "params"]


def test_every_class_that_trust_would_run_is_named(tmp_path):
    objects = [argparse.Namespace(), Device("cpu"), json.JSONDecoder]
    lay_out(tmp_path, {"a.pt": objects})
    (tmp_path / "b.pkl").write_bytes(pickle.dumps(objects))
    np.save(tmp_path / "c.npy", np.array(objects))
    np.savez(tmp_path / "d.npz", first=np.array(objects[:1]), others=np.array(objects[1:]))
    lists = [item.untrusted for item in whole(tmp_path).items]
    assert [all(name in each for name in (".Namespace", ".Device", ".JSONDecoder")) for each in lists] == [True] * 4
