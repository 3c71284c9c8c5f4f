"""Find the package indexes that uv is set to use, and their logins, since uv has no command that prints them."""

import contextlib
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs

from compat.model.errors import UsageError
from compat.model.files import parse_toml
from compat.model.secrets import URL, VARIABLE, conceal, reveal
from compat.stacks.requirements import BUILD_FILE, BUILD_INDEX, values_of

PUBLIC = re.compile(r"https://(pypi\.org|pypi\.python\.org|files\.pythonhosted\.org)/")


def settings_folder() -> Path:
    """Return where uv runs for a stack without a folder: beside the nearest uv.toml, and in no other project."""
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / "uv.toml").is_file()), Path("/"))


def indexes() -> list[str]:
    """Return the indexes in uv's order, with the default last. A package comes only from the first that has it."""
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


def is_public(url: str) -> bool:
    """Say whether the usual index stands for this one. It does for the indexes of builds for a device, too."""
    return bool(PUBLIC.match(url) or BUILD_INDEX.search(url) or BUILD_FILE.match(url))


def own_default_index(lines: Iterable[str]) -> str | None:
    """Return the --index-url among these lines of a requirements file, unless it is the public index."""
    return next((url for url in reversed(values_of("-i|--index-url", lines)) if not is_public(url)), None)


def own_indexes(lines: Collection[str]) -> list[str]:
    """Return the indexes that these lines name, in the order in which to ask them: the usual one is never first."""
    named = [*values_of("--extra-index-url", lines), *filter(None, [own_default_index(lines)])]
    usual = _without_login(indexes()[-1]) if named else ""
    return sorted(dict.fromkeys(named), key=lambda url: (is_public(url), _without_login(reveal(url)) == usual))


def index_variables(lines: Collection[str]) -> dict[str, str]:
    """Return the variables that put a file's indexes before those of uv's settings, which uv itself would prefer."""
    if not (own := [reveal(with_login(url)).replace(" ", "%20") for url in own_indexes(lines)]):
        return {}
    if unset := VARIABLE.search(" ".join(own)):  # uv would pass over such an index, and ask the public one
        raise UsageError(f"the address of an index holds the variable {unset[1]}, which is not set")
    # uv takes the first `=` for the end of an index's name.
    named = [f"ckpt-compat-{number}={url}" if "=" in url else url for number, url in enumerate(own)]
    variables = {"UV_INDEX": " ".join([*named, *_variable("UV_INDEX")])}
    default = own_default_index(lines)
    return variables | ({"UV_DEFAULT_INDEX": reveal(with_login(default))} if default else {})


def project_indexes(folder: Path) -> list[str]:
    """Return the private indexes that a project asks for any package, as the lines of a requirements file."""
    added, default = list[Any](), list[Any]()
    for table in _project_settings([folder]):
        for index in table.get("index", ()):
            if not index.get("explicit") and index.get("format") != "flat":
                (default if index.get("default") else added).append(index.get("url"))
        added += table.get("extra-index-url", ())
        default.append(table.get("index-url"))
    with contextlib.suppress(UsageError):  # a lock need not have its project
        sources = parse_toml(folder / "pyproject.toml").get("tool", {}).get("poetry", {}).get("source", ())
        added += [each.get("url") for each in sources if each.get("priority", "primary") in ("primary", "default")]
    added, default = ([u for u in urls if "://" in str(u) and not is_public(str(u))] for urls in (added, default))
    return [*(f"--extra-index-url {url}" for url in added), *(f"--index-url {url}" for url in default[:1])]


def has_own_indexes(folder: Path) -> bool:
    """Say whether the settings for uv in a project's folder, or above it, name a source other than the public index."""
    for table in _project_settings([folder, *folder.parents]):
        places = [table.get(key) for key in ("index", "index-url", "extra-index-url")]
        if table.get("find-links") or not all(map(is_public, _urls_in(places))) or "flat" in str(places[0]):
            return True
    return False


def _project_settings(folders: Iterable[Path]) -> Iterator[dict[str, Any]]:
    for file in (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")):
        with contextlib.suppress(UsageError):  # most are not there
            data = parse_toml(file)
            settings = data if file.name == "uv.toml" else data.get("tool", {}).get("uv", {})
            yield from (settings, settings.get("pip", {}))


def _without_login(url: str) -> str:
    return URL.sub(r"\g<place>", url).rstrip("/")


def with_login(url: str, folders: Iterable[Path] = (), index_name: str = "") -> str:
    """Add the login that the user's settings, or the projects in `folders`, have for the nearest URL on that host.

    A lock leaves logins out. uv itself finds those in .netrc and in its own store.
    """
    if not (parts := URL.search(url)) or parts["login"] or not parts["web"] or parts["place"].startswith("/"):
        return url
    host, found = parts["place"].partition("/")[0], dict[int, str]()
    for known in filter(None, map(URL.search, [_with_named_login(url, index_name), *_urls_in_settings(folders)])):
        if known["login"] and (known["scheme"], known["place"].partition("/")[0]) == (parts["scheme"], host):
            found.setdefault(len(posixpath.commonpath([known["place"], parts["place"]])), known["login"])
    return conceal(f"{url[: parts.end('scheme')]}{found[max(found)]}@{url[parts.end('scheme') :]}") if found else url


def _urls_in_settings(folders: Iterable[Path]) -> Iterator[str]:
    for name in ("UV_INDEX", "UV_DEFAULT_INDEX"):
        yield from (_with_named_login(entry, entry.partition("=")[0]) for entry in _variable(name))
    for name in ("UV_EXTRA_INDEX_URL", "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL"):
        yield from _variable(name)
    for file in (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml")):
        with contextlib.suppress(UsageError):  # most are not there, and the others may be no project of this lock
            yield from _urls_in(parse_toml(file))
    yield from _urls_in(list(_settings()))


def _urls_in(data: object) -> Iterator[str]:
    if isinstance(data, str) and "://" in data:
        yield data
    elif isinstance(data, dict) and isinstance(data.get("url"), str) and isinstance(data.get("name"), str):
        yield _with_named_login(data["url"], data["name"])
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _urls_in(each)


def _with_named_login(url: str, name: str) -> str:
    """Put in the login that uv's or Poetry's variables give for the index of this name."""
    key = re.sub(r"\W", "_", name).upper()
    for prefix in (f"UV_INDEX_{key}", f"POETRY_HTTP_BASIC_{key}"):
        user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
        if user or password:
            scheme, _, place = url.partition("://")
            own_user, _, place = place.partition("@") if "@" in place.partition("/")[0] else ("", "", place)
            return f"{scheme}://{user or own_user.partition(':')[0]}:{password}@{place}"
    return url


def _variable(name: str) -> list[str]:
    return os.environ.get(name, "").split()


def _settings() -> Iterator[dict[str, Any]]:
    files = [settings_folder(), platformdirs.user_config_path("uv"), Path("/etc/xdg/uv"), Path("/etc/uv")]
    files = [] if os.environ.get("UV_NO_CONFIG") else [folder / "uv.toml" for folder in files]
    for file in [Path(chosen)] if (chosen := os.environ.get("UV_CONFIG_FILE")) else files:
        yield parse_toml(file) if file.is_file() else {}
