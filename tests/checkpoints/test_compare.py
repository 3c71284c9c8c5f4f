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
    assert list(compare(readers, samples / "run/9", samples / "run").differing) == ["ema_1/w", "loader_0/seen"]


def test_json_beside_both_counts_and_other_files_are_named(readers, saved, write, tmp_path):
    for name, step in (("a", 1), ("b", 2)):
        write(f"{name}/state.json", f'{{"step": {step}, "seed": 0}}')
        write(f"{name}/{name}.log", "")
        saved(f"{name}/model", w=W)
    found = compare(readers, tmp_path / "a", tmp_path / "b")
    assert (found.is_same, found.files) == (False, ["state.json differs at step"])
    assert "Not compared: a.log, b.log" in found.notes


def test_the_json_of_two_runs_steps_meets_and_the_order_of_its_keys_does_not_count(readers, saved, write, tmp_path):
    for name, state in (("a/step_1", '{"lr": {"x": 1, "y": 2}}'), ("b/step_2", '{"lr": {"y": 2, "x": 1}}')):
        write(f"{name}/state.json", state)
        write(f"{name[0]}/step_0/state.json", "{}")
        saved(f"{name}/model", w=W)
    assert compare(readers, tmp_path / "a", tmp_path / "b").is_same
    write("b/step_2/state.json", '{"lr": {"y": 3, "x": 1}}')
    assert compare(readers, tmp_path / "a", tmp_path / "b").files == ["state.json differs at lr"]


def test_what_is_stored_beside_the_leaves_is_named(readers, copy_of):
    step = copy_of("run") / "10"
    (step / "_CHECKPOINT_METADATA").write_text('{"custom_metadata": {"tokens": 5}}')
    assert any(note.startswith("Not compared: the custom metadata") for note in compare(readers, step, step).notes)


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
