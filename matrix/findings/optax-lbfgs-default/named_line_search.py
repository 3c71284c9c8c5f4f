"""Give L-BFGS its line search, so that no default decides it."""

import linen_trainer
import optax
from optax_optimizers import OPTIONS

REQUIRES = ["flax.linen", "flax.jax_utils", "optax>=0.2.3"]
OPTIONS["line-search"] = {"linesearch": optax.scale_by_zoom_linesearch(15)}
save, load, TOLERANCE = linen_trainer.save, linen_trainer.load, linen_trainer.TOLERANCE
