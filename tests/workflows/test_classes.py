"""Checkpoints share a class only if nothing differs between them but values, times, paths and patch numbers."""

import io
import json
import pickle
import zipfile

import pytest

from compat.workflows.sweep.classes import Outliner


def archive(state, values=b"1234"):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps(state))
        file.writestr("archive/data/0", values)
    return data.getvalue()


def safetensors(dtype="F32", values=b"1234"):
    header = json.dumps({"w": {"dtype": dtype, "shape": [1]}}).encode()
    return len(header).to_bytes(8, "little") + header + values


def as_json(**fields):
    return json.dumps(fields).encode()


def outline(data):
    return Outliner({"4.50.0", "4.51.3", "5.0.0"}).of_file(data)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (as_json(loss=0.5, commit_timestamp_nsecs=1), as_json(loss=0.25, commit_timestamp_nsecs=2)),
        (as_json(version="4.50.0", targets=["q", "v"]), as_json(version="4.51.3", targets=["v", "q"])),
        (pickle.dumps({"folder": "/tmp/a"}), pickle.dumps({"folder": "/tmp/longer"})),
        (archive({"lr": 0.1}), archive({"lr": 0.2}, b"5678")),
        (safetensors(), safetensors(values=b"5678")),
    ],
)
def test_what_changes_with_every_save_does_not_count(one, other):
    assert outline(one) == outline(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (as_json(step=3), as_json(step=3, best_global_step=None)),
        (as_json(zarr_format=2), as_json(zarr_format=3)),
        (as_json(version="4.51.3"), as_json(version="5.0.0")),
        (as_json(version="1.0.0"), as_json(version="1.1.0")),  # a format's own, which is no package's
        (as_json(rate=0.1), as_json(rate=None)),
        (archive({"fused": False}), archive({"fused": None})),
        (archive(["a", "b"]), archive(["b", "a"])),
        (archive({}), archive({}, b"12345678")),
        (archive({"first": 1}) + archive({}), archive({"other": 1}) + archive({})),
        (safetensors(), safetensors("I32")),
        (b"\x83\xa6kernel\x00", b"\x83\xa6weight\x00"),
    ],
)
def test_a_key_a_type_a_setting_or_an_order_makes_another_class(one, other):
    assert outline(one) != outline(other)


def test_a_file_counts_unless_no_load_reads_it(write):
    folders = [write(f"{name}/step/README.md", f"written by {name * 6}").parents[1] for name in "ab"]
    for never_read, is_same in (((), False), (("*.md",), True)):
        one, other = (Outliner(()).of_folder(folder, never_read) for folder in folders)
        assert (one == other) == is_same
