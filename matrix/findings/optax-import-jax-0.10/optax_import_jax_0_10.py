"""optax 0.2.7 does not import beside JAX 0.10 or later."""

import optax

print(optax.adam)
