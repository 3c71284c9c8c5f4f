"""Flax NNX does not import beside JAX 0.12.2."""

from flax import nnx

print(nnx.Module)
