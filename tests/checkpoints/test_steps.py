"""In folders as runs really leave them, the right step is taken, and what lies beside it is no damage."""

import json
import os
import shutil
from pathlib import Path

import pytest

from compat.checkpoints.files import DamageError
from compat.checkpoints.steps import AmbiguousStepError
from tests.checkpoints.flows import whole

SECOND = "model-00002-of-00002.safetensors"


@pytest.fixture
def folder_of(samples, tmp_path):
    """A name that ends in .pt is a whole checkpoint, and any other is a line of text."""

    def make(*names):
        for file in (tmp_path / "run" / name for name in names):
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(samples / "zip-2.pt", file) if ".pt" in file.name else file.write_text("text\n")
        return tmp_path / "run"

    return make


def read(folder):
    return sorted(item.path.relative_to(folder).as_posix() for item in whole(folder).items)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["step_9.pt", "step_10.pt", "epoch_1.pt", "epoch_2.pt"], ["epoch_2.pt", "step_10.pt"]),
        (["state_100/m.pt", "state_200/m.pt"], ["state_200/m.pt"]),
        (["net_0/m.pt", "net_1/m.pt"], ["net_0/m.pt", "net_1/m.pt"]),
        (["seed_1/m.pt", "seed_42/m.pt"], ["seed_1/m.pt", "seed_42/m.pt"]),
        (["0.pt", "1.pt"], ["0.pt", "1.pt"]),
        (["step_9/0/m.pt", "step_9/1/m.pt"], ["step_9/0/m.pt", "step_9/1/m.pt"]),
        (["step_9/0/m.pt", "step_9/1.pt", "step_8/0/m.pt"], ["step_9/0/m.pt", "step_9/1.pt"]),
        (["checkpoint-5/1.pt", "checkpoint-5/2.pt"], ["checkpoint-5/1.pt", "checkpoint-5/2.pt"]),
        (["500/model/0/m.pt", "500/model/8/m.pt"], ["500/model/0/m.pt", "500/model/8/m.pt"]),
        (["step_9/ckpt_1.pt", "step_9/ckpt_2.pt"], ["step_9/ckpt_1.pt", "step_9/ckpt_2.pt"]),
        (["stage_0/m.pt", "stage_7/m.pt"], ["stage_0/m.pt", "stage_7/m.pt"]),
        (["ranks/0/m.pt", "ranks/1/m.pt"], ["ranks/0/m.pt", "ranks/1/m.pt"]),
        (["100/m.pt", "200/m.pt"], ["200/m.pt"]),
        (["epoch_1/step_1/m.pt", "epoch_1/step_2/m.pt"], ["epoch_1/step_2/m.pt"]),
        (["checkpoint-5/m.pt", "checkpoint-9.zip"], ["checkpoint-5/m.pt"]),
        (["step_1/m.pt", "step_2/sample.png"], ["step_1/m.pt"]),
        (["step_1/m.pt", "step_2.tmp/m.pt"], ["step_1/m.pt"]),
        (["m.pt", "100/sample.png", "200/sample.png"], ["m.pt"]),
        (["m.pt", "wandb/run/files/m.pt", "env/pyvenv.cfg", "env/lib/site.pth"], ["m.pt"]),
    ],
)
def test_what_is_read(folder_of, names, expected):
    assert read(folder_of(*names)) == expected


@pytest.mark.parametrize("step", ["step_100", "checkpoint-5", "100"])
def test_a_damaged_first_rank_fails_whether_the_run_or_the_step_is_given(folder_of, step):
    run = folder_of(f"{step}/0/m.pt", f"{step}/1/m.pt")
    assert [item.name for item in whole(run / step).items] == ["0/m", "1/m"]
    os.truncate(run / step / "0/m.pt", 200)
    for path in (run, run / step):
        with pytest.raises(DamageError, match=r"0/m\.pt is truncated"):
            whole(path)


def test_a_gap_among_the_numbered_ranks_of_a_step_fails(folder_of):
    with pytest.raises(DamageError, match="step_9/1 is missing"):
        whole(folder_of("step_9/0/m.pt", "step_9/2/m.pt"))


@pytest.mark.parametrize("names", [("0/m.pt", "1/m.pt"), ("1/m.pt", "2/m.pt"), ("1.pt", "2.pt")])
def test_numbers_that_may_be_steps_or_ranks_are_asked_about_and_both_answers_work(folder_of, names):
    run = folder_of(*names)
    with pytest.raises(AmbiguousStepError, match="give the path of the step"):
        whole(run)
    assert len(whole(run / Path(names[1]).parts[0]).items) == 1
    (run.parent / "step_0").symlink_to(run)
    assert read(run.parent / "step_0") == list(names)


@pytest.mark.parametrize("is_old", [False, True], ids=["with step metadata", "before it"])
@pytest.mark.parametrize("form", ["{}", "model_{}", "my.net-v2_{:04}", "ckpt_{}"])
def test_a_managers_steps_are_known_by_any_prefix(copy_of, form, is_old):
    run = copy_of("run")
    first, last = ((run / old).rename(run / form.format(new)) for old, new in (("9", 1), ("10", 2)))
    for file in run.rglob("_CHECKPOINT_METADATA") if is_old else ():
        file.unlink()
    found = whole(run)
    assert (found.steps, found.other_steps, found.base) == ([last], [first], last)


def test_numbered_trees_that_no_manager_wrote_are_all_read(samples, tmp_path):
    for name in ("net_1", "net_2"):
        shutil.copytree(samples / "zarr2", tmp_path / name)
    assert read(tmp_path) == ["net_1", "net_2"]


def test_a_link_named_latest_chooses_the_step_and_one_to_a_log_is_no_damage(folder_of):
    run = folder_of("step_1/m.pt", "step_2/m.pt")
    (run / "debug.log").symlink_to("gone.log")
    (run / "latest").symlink_to("step_1")
    assert read(run) == ["step_1/m.pt"]
    shutil.rmtree(run / "step_1")
    with pytest.raises(DamageError, match="names step 1, which is missing"):
        whole(run)


def test_a_dcp_step_one_level_down_is_unfinished_without_its_metadata(samples, tmp_path):
    for step in (1, 2):
        shutil.copytree(samples / "dcp", tmp_path / f"step_{step}/model")
    (tmp_path / "step_2/model/.metadata").unlink()
    assert read(tmp_path) == ["step_1/model"]


def test_arrays_without_their_tree_are_damage(copy_of, samples):
    step = copy_of("run") / "10"
    shutil.copytree(samples / "zarr2", step / "extra")
    whole(step)
    for name, cause in (("_METADATA", "has neither _METADATA"), ("_sharding", "extra holds arrays, but its _METADATA")):
        (step / "extra" / name).unlink()
        with pytest.raises(DamageError, match=cause):
            whole(step)


def test_one_shard_stands_for_all(copy_of):
    first = copy_of("shards") / "model-00001-of-00002.safetensors"
    assert sorted(whole(first).items[0].keys) == list("abcd")
    first.with_name(SECOND).unlink()
    with pytest.raises(DamageError, match="1 of the 2 shards"):
        whole(first)


def test_the_index_of_a_format_that_was_not_downloaded_is_no_damage(copy_of):
    folder = copy_of("shards")
    spare = folder / "pytorch_model.bin.index.json"
    spare.write_text(json.dumps({"weight_map": {"a": "pytorch_model-00001-of-00001.bin"}}))
    assert len(whole(folder).items) == 1
    for file in folder.glob("model*"):
        file.unlink()
    with pytest.raises(DamageError, match="which is missing"):
        whole(folder)


def test_deepspeeds_files_must_be_there_for_each_rank(folder_of):
    optimisers = [f"zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in range(2)]
    with pytest.raises(DamageError, match=r"lacks the model_states\.pt"):
        whole(folder_of(*optimisers))
    with pytest.raises(DamageError, match=r"rank_1_mp_rank_00_model_states\.pt is missing"):
        whole(folder_of("zero_pp_rank_0_mp_rank_00_model_states.pt"))
    assert len(whole(folder_of("zero_pp_rank_1_mp_rank_00_model_states.pt")).items) == 4


def test_the_working_directory_is_known_by_its_name(folder_of, monkeypatch):
    monkeypatch.chdir(folder_of("tmp-checkpoint-5/m.pt") / "tmp-checkpoint-5")
    with pytest.raises(DamageError, match="is an unfinished save"):
        whole(Path())
