"""Have the libraries write small checkpoints of every kind. Each stack runs its own half of this file."""

import argparse
import importlib.util
import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np

VALUES = np.random.default_rng(0).standard_normal((40, 30), "float32")


def in_shards(folder, save, name):
    Path(folder).mkdir()
    stem, suffix = name.split(".")
    files = {key: f"{stem}-0000{1 + (key in 'cd')}-of-00002.{suffix}" for key in "abcd"}
    for file in set(files.values()):
        save({key: VALUES + ord(key) for key in files if files[key] == file}, f"{folder}/{file}")
    Path(folder, f"{name}.index.json").write_text(json.dumps({"weight_map": files}))


def with_jax():
    import flax.serialization
    import grain
    import h5py
    import jax
    import jax.numpy as jnp
    import orbax.checkpoint as ocp
    import tensorstore
    from safetensors.numpy import save_file

    tree = {"w": jnp.asarray(VALUES), "zeros": jnp.zeros(4), "layers": [np.arange(3), None], "step": 7, "name": "run"}
    with ocp.CheckpointManager(Path("run").absolute(), metadata={"seed": 1}) as manager:
        for step in (9, 10):
            items = {"params": ocp.args.PyTreeSave(tree), "ema_1": ocp.args.PyTreeSave({"w": tree["w"] * step})}
            manager.save(step, args=ocp.args.Composite(**items, loader_0=ocp.args.JsonSave({"seen": step})))
    haiku = {"mlp/~/linear": {"w": jnp.ones(2)}, "key": jax.random.key(3), "none": ()}
    with ocp.CheckpointManager(Path("with-data").absolute()) as manager:
        data = grain.checkpoint.CheckpointSave(iter(grain.MapDataset.range(9).to_iter_dataset()))
        items = {"state": ocp.args.StandardSave(haiku), "rng": ocp.args.JaxRandomKeySave(haiku["key"]), "data": data}
        manager.save(4, args=ocp.args.Composite(**items), custom_metadata={"tokens": 5})
    for name, zarr3 in (("zarr2", False), ("zarr3", True)):
        handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=zarr3)
        ocp.Checkpointer(handler).save(Path(name).absolute(), tree)
    in_shards("shards", save_file, "model.safetensors")

    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": "t5x/checkpoint_5/target.w"}}
    array = tensorstore.open({**spec, "metadata": {"chunks": [20, 30]}}, create=True, dtype="float32", shape=(40, 30))
    array.result().write(VALUES).result()
    spec["kvstore"] = {"driver": "gcs", "bucket": "gone", "path": "run/checkpoint_5/target.w"}
    state = {"version": 3, "optimizer": {"target": {"w": spec, "b": np.ones(2)}}}
    Path("t5x/checkpoint_5/checkpoint").write_bytes(flax.serialization.msgpack_serialize(state))

    for protocol in range(6):
        Path(f"arrays-{protocol}.pkl").write_bytes(pickle.dumps({"w": VALUES}, protocol))
    Path("jax.pkl").write_bytes(pickle.dumps({"w": jnp.asarray(VALUES, jnp.bfloat16)}))
    np.savez("arrays.npz", w=VALUES)
    for step in (1, 2):
        save_file({"w": VALUES}, f"noted-{step}.safetensors", {"step": str(step)})
        with h5py.File(f"noted-{step}.h5", "w") as file:
            file["w"], file.attrs["step"] = VALUES, step
    odd = VALUES.copy()
    odd[0, :3], odd[1, 0] = np.nan, -np.inf
    save_file({"odd": odd, "zeros": 0 * abs(VALUES), "half": odd.astype(jnp.bfloat16)}, "odd.safetensors")


def with_torch():
    import torch
    import torch.distributed.checkpoint as dcp

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(Path("sprung").absolute()),)

    weights = torch.from_numpy(VALUES)
    for protocol in range(1, 6):
        for name, zipped in (("zip", True), ("legacy", False)):
            options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
            torch.save({"w": weights}, f"{name}-{protocol}.pt", **options)
    torch.save({"w": VALUES}, "numpy.pt")
    torch.serialization.set_crc32_options(False)
    torch.save({"w": weights}, "no-crc.pt")
    torch.serialization.set_crc32_options(True)
    quantized = torch.quantize_per_tensor(weights, 0.1, 0, torch.qint8)
    torch.save({"sparse": weights.to_sparse(), "rows": weights.to_sparse_csr(), "quantized": quantized}, "exotic.pt")
    Path("tensors.pkl").write_bytes(pickle.dumps({"w": weights}))
    Path("nested-trap.pkl").write_bytes(pickle.dumps(Nested(Trap())))
    in_shards("bins", lambda part, file: torch.save({k: torch.tensor(v) for k, v in part.items()}, file), "model.bin")

    model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    model[1].weight = model[0].weight
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.arange(5)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "note": "hello"}, "trainer.pt")
    dcp.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "note": "hello"}, checkpoint_id="dcp")
    dcp.save({"w": weights}, checkpoint_id="own-metadata", use_collectives=False)
    for step in (100, 200):
        dcp.save({"w": weights}, checkpoint_id=f"steps/global_step_{step}")

    Path("beside").mkdir()
    torch.save({"w": weights}, "beside/model.pt")
    torch.save(argparse.Namespace(hook=Trap()), "beside/training_args.bin")
    for name, rate in (("first", 0.1), ("twin", 0.1), ("faster", 0.2)):
        torch.save(argparse.Namespace(output_dir=name, rate=rate, hook=Trap()), f"arguments-{name}.bin")
    observed = [torch.ao.quantization.MinMaxObserver(eps=0.25)]
    observer = torch.nn.Sequential(*observed).state_dict()
    torch.save(observer, "observer.pt")
    torch.save(dict(observer), "observer-bare.pt")
    dcp.save(observer, checkpoint_id="observer-dcp")
    flat, image = torch.arange(12.0), torch.ones(1, 2, 2, 2).to(memory_format=torch.channels_last)
    views = {"head": flat[:4], "turned": flat[4:].view(2, 4).T, "image": image, "learned": torch.nn.Parameter(flat + 1)}
    on_gpu = torch.zeros(3)
    torch.serialization.register_package(1, lambda at: "cuda:1" if at.data_ptr() == on_gpu.data_ptr() else None, print)
    odd = {None: np.float64(0.5), 2.5: torch.Size([2]), True: {}}
    torch.save(
        {"views": views, "on gpu": on_gpu, "odd": odd, "net": torch.nn.Sequential(*observed).state_dict()}, "all.pt"
    )
    torch.serialization._package_registry.pop(0)
    dcp.save({"seen": {3: torch.ones(1)}, "gap": [{}, {"w": weights}]}, checkpoint_id="numbered")
    names = {**torch._weights_only_unpickler._get_allowed_globals()}
    importlib.import_module("torch.distributed.tensor")
    Path("admitted.json").write_text(json.dumps([*names, *torch._weights_only_unpickler._get_user_allowed_globals()]))


class Nested:
    """It is pickled as a tensor is in a plain pickle, but with something else inside."""

    def __init__(self, inside):
        self.inside = inside

    def __reduce__(self):
        torch, file = sys.modules["torch"], importlib.import_module("io").BytesIO()
        torch.save(self.inside, file, _use_new_zipfile_serialization=False)
        return torch.storage._load_from_bytes, (file.getvalue(),)


if __name__ == "__main__":
    with_jax() if importlib.util.find_spec("jax") else with_torch()
