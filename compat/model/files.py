"""Find the shipped files and the cache, read the files that users give us, and write ours whole or not at all."""

import hashlib
import io
import json
import lzma
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import platformdirs
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from compat.model.errors import UsageError

PACKAGE = Path(__file__).parents[1]
WORKER = PACKAGE / "worker"
# A wheel carries matrix/ inside the package; a checkout has it at the top.
MATRIX = PACKAGE / "matrix" if (PACKAGE / "matrix").is_dir() else PACKAGE.parent / "matrix"
# The same goes for the file of reports/ that `ask` reads.
PUBLISHED = MATRIX.with_name("reports")


def cache_directory() -> Path:
    chosen = os.environ.get("CKPT_COMPAT_CACHE")
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("ckpt-compat")


class Frozen(BaseModel):
    """This data is immutable and validated. A misspelt field is an error, not a silent default."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_by_name=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
        defer_build=True,
    )


R = TypeVar("R", bound=Frozen)
T = TypeVar("T")
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def is_blank(value: object) -> bool:
    """Return whether to leave out a field that was added after its format's first version."""
    return not value


def revise(record: R, **changes: Any) -> R:
    """Return a validated copy with these changes. The records inside it are not validated again."""
    return record.model_validate(vars(record) | changes)


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()  # once, because it may be a pipe
        data = lzma.decompress(data) if path.suffix == ".xz" else data
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except lzma.LZMAError as error:
        raise UsageError(f"{path} is not in the xz format, or is cut short: {error}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 or UTF-16 text (byte {error.start}); save it as UTF-8") from error


def read_toml(path: Path, model: type[R], **defaults: object) -> R:
    return _validate(path, model, defaults | parse_toml(path))


def parse_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from error


def read_json(path: Path, model: type[R]) -> R:
    try:
        return _validate(path, model, json.loads(read_text(path)))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON, or is cut short: {error}") from error


def _validate(path: Path, model: type[R], data: object) -> R:
    """Check `data` against a format whose first field is its version."""
    name, field = next(iter(model.model_fields.items()))
    key = field.alias or name
    version = data.get(key) if isinstance(data, dict) else None
    if isinstance(version, int) and isinstance(field.default, int) and version > field.default:
        raise UsageError(f"{path} has {key} {version}, but this ckpt-compat reads up to {field.default}; upgrade it")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt field is missing too, but its wrong name is what the user can find in the file.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"]) or "top level"
        reason = "there is no such field" if first["type"] == "extra_forbidden" else first["msg"]
        raise UsageError(f"{path}: {where}: {reason.removeprefix('Value error, ')}") from error


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(lzma.compress(text.encode()) if path.suffix == ".xz" else text.encode())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def id_of(content: str | bytes) -> str:
    """Return an id that depends on the content alone. Stored results and cached environments are found by it."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:12]
