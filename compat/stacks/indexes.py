"""The package indexes that uv is set to use. It has no command that prints them."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from compat.model.files import parse_toml


def settings_folder() -> Path:
    """Where uv runs for a stack that has no folder of its own: by the nearest uv.toml, and in no other project."""
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / "uv.toml").is_file()), Path("/"))


def indexes() -> list[str]:
    """In uv's order: the first that has a package is the only one for it, and the default one comes last."""
    added = [entry.partition("=")[2] if "=" in entry.partition("://")[0] else entry for entry in _variable("UV_INDEX")]
    added += _variable("UV_EXTRA_INDEX_URL")
    defaults = [*_variable("UV_DEFAULT_INDEX"), *_variable("UV_INDEX_URL")]
    for settings in _settings():
        for index in settings.get("index", ()):
            if not index.get("explicit"):
                (defaults if index.get("default") else added).append(index["url"])
        for table in (settings.get("pip", {}), settings):
            added += table.get("extra-index-url", ())
            defaults += [table["index-url"]] if "index-url" in table else []
    import pypi_simple  # it is slow to import, and `ask` needs no index

    return [*added, next(iter(defaults), pypi_simple.PYPI_SIMPLE_ENDPOINT)]


def _variable(name: str) -> list[str]:
    return os.environ.get(name, "").split()


def _settings() -> Iterator[dict[str, Any]]:
    files = [settings_folder(), platformdirs.user_config_path("uv"), Path("/etc/xdg/uv"), Path("/etc/uv")]
    files = [] if os.environ.get("UV_NO_CONFIG") else [folder / "uv.toml" for folder in files]
    for file in [Path(chosen)] if (chosen := os.environ.get("UV_CONFIG_FILE")) else files:
        yield parse_toml(file) if file.is_file() else {}
