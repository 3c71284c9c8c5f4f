"""With NumPy 2, TensorStore before 0.1.62 crashes the process in a save."""

import tempfile

import numpy as np
import tensorstore as ts

with tempfile.TemporaryDirectory() as folder:
    spec = {"driver": "zarr", "kvstore": f"file://{folder}"}
    ts.open(spec, create=True, shape=[2], dtype="float32").result().write(np.ones(2, "float32")).result()
