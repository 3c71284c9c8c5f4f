"""Flax NNX does not import beside JAX 0.12.2. Either step fails at once."""

from flax import nnx

print(nnx.Module)
