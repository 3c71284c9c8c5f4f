"""safetensors 0.4.0 cannot load bfloat16 into JAX."""

import tempfile

import jax.numpy as jnp
from safetensors.flax import load_file, save_file

with tempfile.TemporaryDirectory() as folder:
    save_file({"weight": jnp.ones(2, jnp.bfloat16)}, f"{folder}/model.safetensors")
    print(load_file(f"{folder}/model.safetensors"))
