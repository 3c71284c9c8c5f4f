"""`rehearse` puts this folder first on PYTHONPATH, so that every Python of a training command starts here.

It imports nothing heavy. The watchers are loaded once the program itself imports a framework.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120  (pathlib takes long to import)
# The package gets a private name, so that the program can have its own module called `compat`.
PACKAGE = "_ckpt_compat_worker"
# After each of these modules is imported, a function of a module of ours patches it.
WATCHERS = {
    "torch": ("torch_steps", "watch_torch"),
    "jax": ("jax_steps", "watch_jax"),
    "jax.experimental.pjit": ("jax_steps", "watch_pjit"),
    "optax": ("jax_steps", "watch_optax"),
    "flax.nnx": ("jax_steps", "watch_nnx"),
    "equinox": ("jax_steps", "watch_equinox"),
    "keras.src.backend.torch.trainer": ("keras_steps", "watch_keras_on_torch"),
}
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def import_ours(name: str) -> Any:
    if PACKAGE not in sys.modules:
        spec = importlib.util.spec_from_file_location(PACKAGE, f"{HERE}/../../__init__.py")
        assert spec
        sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{PACKAGE}.{name}")


def start_watcher(module: Any) -> None:
    ours, function = WATCHERS.pop(module.__name__)
    import_ours("watching.recorder").guarded(lambda: getattr(import_ours(f"watching.{ours}"), function)(module))()


class AfterImport:
    """This finder lets the others find a module, and starts its watcher once the module has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in WATCHERS:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader and spec.origin:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                if module.__name__ in WATCHERS:
                    start_watcher(module)

            loader.exec_module = execute_and_watch
        return spec


def run_users_sitecustomize() -> None:
    """Import the `sitecustomize` that Python would have found without us, if there is one."""
    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if sys.dont_write_bytecode and (stacks := os.environ.get("CKPT_COMPAT_STACKS")):
    import_ours("bytecode").cache_bytecode_within(stacks)
sys.meta_path.insert(0, AfterImport())
for imported in [sys.modules[name] for name in WATCHERS if name in sys.modules]:  # by a .pth file
    start_watcher(imported)
run_users_sitecustomize()
