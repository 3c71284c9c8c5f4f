"""safetensors.flax fails to load a float8 tensor, though JAX has that dtype."""

import sys
from pathlib import Path

step, path = sys.argv[1], Path(sys.argv[2]) / "model.safetensors"

if step == "save":
    import torch
    from safetensors.torch import save_file

    path.parent.mkdir()
    save_file({"weights": torch.ones(2).to(torch.float8_e4m3fn)}, path)
else:
    from safetensors.flax import load_file

    print(load_file(path))
