import argparse
import json
import math
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

from compat.model.errors import UsageError
from tests.checkpoints.flows import compare

W = np.random.default_rng(0).standard_normal((300, 200), "float32")
SQUARE = W[:200].copy()


def changed(array, index, by):
    array = array.copy()
    array[index] += by
    return array


@pytest.fixture
def saved(tmp_path):
    def save(name, **arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / f"{name}.npz"

    return save


def test_each_kind_of_difference_is_told(readers, saved):
    ours = saved("a", same=W, one=W, cast=W, turned=W, square=SQUARE, flat=W, other=W, kernel=W + 1, gone=W[0])
    theirs = saved(
        "b",
        same=W,
        one=changed(W, (7, 5), 0.5),
        cast=W.astype("float64"),
        turned=W.T,
        square=SQUARE.T,
        flat=W.ravel(),
        other=W[:5],
        weight=W + 1,
        new=np.arange(3),
    )
    first, *lines = compare(readers, ours, theirs).lines()
    assert first == "DIFFERENT: 1 leaf alike, 6 differing, 2 only in A, 2 only in B."
    text = "\n".join(lines)
    for expected in (
        "one: 1 of 60,000 differ, largest error 0.5 absolute",
        "first at [7, 5]",
        "cast: dtype float32 in A, float64 in B; the values are the same",
        "turned: shape [300, 200] in A, [200, 300] in B; B is A transposed",
        "flat: shape [300, 200] in A, [60000] in B; B is A reshaped",
        "other: shape [300, 200] in A, [5, 200] in B\n",
        "kernel, likely renamed to weight in B (the same values)",
        "only in A: gone (float32[200])",
        "only in B: new (int64[3])",
    ):
        assert expected in text
    assert next(line for line in lines if "square" in line).endswith("B is A transposed")


def test_a_tolerance_holds_for_floats_only(readers, saved):
    ours = saved("a", w=W, n=np.arange(3))
    close, counted = saved("b", w=changed(W, 0, 1e-4), n=np.arange(3)), saved("c", w=W, n=np.arange(3) + 1)
    assert not compare(readers, ours, close).is_same
    assert not compare(readers, ours, close, tolerance=(0, 1e-5)).is_same
    assert "1 of them only within the tolerance" in next(compare(readers, ours, close, tolerance=(0, 1e-3)).lines())
    assert not compare(readers, ours, counted, tolerance=(1, 9)).is_same


def test_one_state_is_the_same_in_two_formats_and_two_steps_are_not(readers, samples):
    assert compare(readers, samples / "trainer.pt", samples / "dcp").is_same
    assert compare(readers, samples / "bins", samples / "shards").is_same
    assert compare(readers, samples / "run/10/params", samples / "zarr3").is_same
    assert list(compare(readers, samples / "run/9", samples / "run/10").differing) == ["ema_1/w", "loader_0/seen"]


def test_every_other_file_counts_unless_it_is_dropped(readers, saved, write, tmp_path):
    for name, step in (("a", 1), ("b", 2)):
        write(f"{name}/state.json", f'{{"step": {step}, "seed": 0}}')
        write(f"{name}/{name}.log", "")
        write(f"{name}/position.txt", str(step))
        write(f"{name}/wandb/run/summary", str(step))
        write(f"{name}/ema.tmp", str(step))
        write(f"{name}/vocabulary.txt", "the same")
        saved(f"{name}/model", w=W)
    write("a/.DS_Store", "")
    found = compare(readers, tmp_path / "a", tmp_path / "b")
    assert not found.is_same
    assert found.files == [
        *("only in A: a.log", "only in B: b.log"),
        *("ema.tmp differs", "position.txt differs", "state.json differs at step", "wandb differs"),
    ]
    found = compare(readers, tmp_path / "a", tmp_path / "b", drops=[r"\.(log|tmp)$|^position|^state|^wandb$"])
    assert found.is_same and "position.txt" in next(note for note in found.notes if note.startswith("Left out"))


def test_a_pickle_that_is_not_trusted_counts_by_its_bytes(readers, saved, tmp_path):
    for name, position in (("a", 1), ("b", 1), ("c", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "loader.pkl").write_bytes(pickle.dumps(argparse.Namespace(position=position)))
        saved(f"{name}/model", w=W)
    assert compare(readers, tmp_path / "a", tmp_path / "b").is_same
    assert compare(readers, tmp_path / "a", tmp_path / "c").files == ["loader.pkl differs"]


def test_what_an_object_holds_that_cannot_be_compared_is_never_the_same(readers, tmp_path):
    for name, function in (("a", math.sin), ("b", math.cos)):
        (tmp_path / name).write_bytes(pickle.dumps({"w": W, "settings": argparse.Namespace(n=1, f=function)}))
    found = compare(replace(readers, trust=True), tmp_path / "a", tmp_path / "b")
    assert "cannot be compared" in found.differing["settings"]


def test_the_order_of_what_peft_holds_as_a_set_does_not_count(readers, samples, write, tmp_path):
    for name, modules, layers in (("a", "qv", [0, 1]), ("b", "vq", [0, 1]), ("c", "qk", [1, 0])):
        config = {"target_modules": list(modules), "layer_replication": layers}
        write(f"{name}/adapter_config.json", json.dumps(config))
        shutil.copy(samples / "noted-1.safetensors", tmp_path / name / "adapter_model.safetensors")
    assert compare(readers, tmp_path / "a", tmp_path / "b").is_same
    found = compare(readers, tmp_path / "a", tmp_path / "c")
    assert found.files == ["adapter_config.json differs at target_modules, layer_replication"]


def test_the_trainers_arguments_count_but_for_where_it_writes(readers, samples, tmp_path):
    for name in ("first", "twin", "faster"):
        shutil.copytree(samples / "beside", tmp_path / name)
        shutil.copy(samples / f"arguments-{name}.bin", tmp_path / name / "training_args.bin")
    assert compare(readers, tmp_path / "first", tmp_path / "twin").is_same
    assert compare(readers, tmp_path / "first", tmp_path / "faster").files == [
        "training_args.bin: another value of rate"
    ]


@pytest.mark.parametrize(
    ("one", "other", "kind", "told"),
    [
        ({"a/b": {"w": 1}}, {"a": {"b": {"w": 1}}}, "keys", "the keys ['a/b', 'w'] in A, ['a', 'b', 'w'] in B"),
        ({"state": {0: 1}}, {"state": {"0": 1}}, "keys", "state: int keys in A, str keys in B"),
        ({"x": [1]}, {"x": {"0": 1}}, "containers", "x: list in A, dict in B"),
        ({"x": [1]}, {"x": (1,)}, "containers", "x: list in A, tuple in B"),
        ({"x": [], "y": 1}, {"x": {}, "y": 1}, "containers", "x: list in A, dict in B"),
    ],
)
def test_keys_and_containers_count(readers, tmp_path, one, other, kind, told):
    for name, state in (("a", one), ("b", other)):
        (tmp_path / name).write_bytes(pickle.dumps(state))
    found = compare(readers, tmp_path / "a", tmp_path / "b")
    assert not found.is_same and [change.kind for change in found.forms] == [kind]
    assert told in "\n".join(found.lines())


def test_a_numpy_array_is_no_tensor_within_one_format(readers, samples):
    found = compare(readers, samples / "zip-2.pt", samples / "numpy.pt")
    assert list(map(str, found.forms)) == ["w: torch.Tensor in A, numpy.ndarray in B"]


def test_a_modules_version_counts_unless_it_is_allowed_not_to(readers, samples):
    files = samples / "observer.pt", samples / "observer-bare.pt"
    assert list(map(str, compare(readers, *files).forms)) == ['0: _metadata {"version": 3} in A, none in B']
    assert compare(readers, *files, allow=["versions"]).is_same


def test_the_json_of_two_runs_steps_meets_and_the_order_of_its_keys_does_not_count(readers, saved, write, tmp_path):
    for name, state in (("a/step_1", '{"lr": {"x": 1, "y": 2}}'), ("b/step_2", '{"lr": {"y": 2, "x": 1}}')):
        write(f"{name}/state.json", state)
        write(f"{name[0]}/step_0/state.json", "{}")
        saved(f"{name}/model", w=W)
    assert compare(readers, tmp_path / "a", tmp_path / "b").is_same
    write("b/step_2/state.json", '{"lr": {"y": 3, "x": 1}}')
    assert compare(readers, tmp_path / "a", tmp_path / "b").files == ["state.json differs at lr"]


def test_what_orbax_stores_beside_the_leaves_counts(readers, samples, copy_of):
    run = copy_of("run")
    for file, old, new in (("10/_CHECKPOINT_METADATA", "{}}", '{"tokens": 5}}'), ("metadata/_ROOT_METADATA", "1", "2")):
        (run / file).write_text((run / file).read_text().replace(old, new))
    found = compare(readers, samples / "run", run)
    assert sorted(found.files) == ["only in B: the step's metadata", "the run's metadata: another value of seed"]


def test_the_notes_in_a_header_and_the_attributes_of_hdf5_count(readers, samples):
    found = compare(readers, samples / "noted-1.safetensors", samples / "noted-2.safetensors")
    assert found.files == ["the header's notes: another value of step"]
    assert compare(readers, samples / "noted-1.h5", samples / "noted-2.h5").files == [
        "the HDF5 attributes: another value of step"
    ]


def test_renames_that_collide_are_refused(readers, saved):
    file = saved("a", w1=W, w2=W)
    with pytest.raises(UsageError, match="gives w1 and w2 the same path"):
        compare(readers, file, file, [(r"\d", "")])


def test_the_command(cli, saved):
    ours, theirs = saved("a", **{"enc/w": W}), saved("b", **{"enc.w": W})
    done = cli("compare", ours, theirs, "--load", "0.11")
    assert (done.status, "enc/w, likely renamed to enc.w" in done.stdout) == (1, True)
    done = cli("compare", ours, theirs, "--load", "0.11", "--rename", "(?<=enc)/=.", "--rename", "x=y")
    assert (done.status, done.stdout[:5], "x=y matches no path" in done.stdout) == (0, "SAME:", True)
    for wrong in (["--rename", "(=x"], ["--rename", r"a=\2"], ["--rename", "a"], ["--atol", "nan"]):
        assert cli("compare", ours, theirs, *wrong).status == 2
    assert "absent does not exist" in cli("compare", ours, "absent").output
