"""Keep the passwords and tokens in URLs out of all that is stored or printed.

Every `Stack` passes its requirements through `conceal`, which puts the name of a variable in each secret's place. The
values stay in this process, and only uv gets them. Text that others wrote, such as an error, goes through `redact`.
"""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote, unquote

MASK = "****"
VARIABLE = re.compile(r"\$\{(\w+)\}")
PLACEHOLDER = re.compile(r"\$\{(CKPT_COMPAT_HIDDEN_\w+)\}")
VARIABLE_LOGIN = re.compile(r"([^:]*:)?\$\{\w+\}")
PORT = r":(?:\d+|\$\{\w+\})"
HOST = rf"(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[\da-f:]+\]|\$\{{\w+\}})(?:{PORT})?"
URL = re.compile(
    rf"""
    (?P<scheme> \b(?P<web>https?):/(?:/|(?=[^/]))  # pathlib drops one of the slashes
              | \b(?:s3|gs):/(?=[^/]) | \b(?![a-z]+\+https?:)[a-z][a-z\d]{{0,15}}:// )
    (?:(?P<login>
        [^\s/?\#]+ (?=@{HOST}(?![\w@:.-]))
        # People do not escape the / ? # @ or space in a password, so it ends where a host begins.
      | (?!{HOST}(?![\w@:.-])) (?:
            (?(web)[^\s/]|[^\s/:]+:) (?:(?!://)\S){{0,2000}}? (?=@{HOST}/)
          | [^\s/:@]+ (?!{PORT}(?![\w@.-])) : [^/\n]{{0,200}}? (?:(?!://)\S){{0,200}}? (?=@[\w.:-]+(?:/|$))
        )
      | [^\s/?\#]+ (?=@)
    )@)?
    (?P<place> [^\s?\#"`<>]* )
    (?:\?(?P<query> [^\s\#"`<>]* [^\s\#"`<>)'.,;:] ))?
    """,
    re.VERBOSE | re.IGNORECASE,
)
# This matches a login before a host, where the scheme is mistyped or missing.
LOOSE_LOGIN = re.compile(
    rf"""
    (?<![^\s=`'"(]) (?!\S{{0,400}}:/) (?P<start> (?:--?[a-z-]+=)? (?P<web>https?[:;/]+)? )
    (?P<login> (?(web)|[^\s:=`'"(]{{1,200}}:) \S{{1,400}} ) (?=@(?:{HOST}|[\w-]+(?:{PORT})?)/)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# These services take a token as a part of the path.
PATH_TOKEN = re.compile(r"^(dl\.cloudsmith\.io/(?!public/|basic/)|[^/]+/t/(?=[^/]{16}))([^/]+)")
TOKEN_FIELD = re.compile(
    r"""
    (?:^|&) (?: [^=&]*(?:token|secret|password|passwd|pwd|signature|credentials?|authorization) (?==[^&]{6})
              | (?:[^=&]*[\W_])?(?:sig|pass|auth) (?==[^&]{6})
              | [^=&]*(?:api|access|secret|account|private)[_-]?key (?==[^&]{6})
              | [^=&]*key(?:[_-]?id)? (?==[^&]{16}) ) =([^&]*)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A user name alone, or a variable in a path, is as likely to be an ordinary word. These are not.
TOKEN_LIKE = re.compile(r"(?=.*\d|.*[a-z].*[A-Z])(?=.*[A-Za-z\d]{12}|.*[\da-f-]{32})\S{16,}")
SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASS|KEY")
SECRET_SETTING = re.compile(r"(UV|POETRY|PIP)_\w*(PASSWORD|TOKEN)\w*")
SHORTEST_BARE = 6  # a shorter secret is masked in URLs only, since it may well be a part of any word

_values: dict[str, str] = {}
_lock = threading.Lock()


def conceal(text: str, source: object = "") -> str:
    """Replace each secret with a variable. Its name depends on the `source` and the text, and never on the secret."""
    digest = hashlib.sha256(f"{source} {_replace(text, lambda _: MASK)}".encode()).hexdigest()
    stem = f"CKPT_COMPAT_HIDDEN_{digest[:8].upper()}"

    def placeholder(secret: str) -> str:
        with _lock:
            name, count = stem, 1
            while _values.setdefault(name, secret) != secret:
                count += 1
                name = f"{stem}_{count}"
        return f"${{{name}}}"

    return _replace(text, placeholder)


def redact(text: str) -> str:
    """Mask the secrets in any URL, and the passwords and tokens that this process knows wherever they stand."""
    known = _known_values()

    def without_known(url: re.Match[str]) -> str:
        start = url.start("place") - url.start() + len(url["place"].partition("/")[0])
        return url[0][:start] + _masked(url[0][start:], known.values())

    text = _replace(text, lambda _: MASK)
    return _masked(URL.sub(without_known, text) if known and ":/" in text else text, _bare_secrets(known))


def secret_variables(text: str) -> dict[str, str | None]:
    """Return the value of each variable that `conceal` put in the text, or None where nothing here gives it."""
    with _lock:
        return {name: os.environ.get(name, _values.get(name)) for name in PLACEHOLDER.findall(text)}


def reveal(text: str) -> str:
    """Fill in our variables and the user's, as uv does."""
    values = {**os.environ, **secret_variables(text)}
    return VARIABLE.sub(lambda match: match[0] if (value := values.get(match[1])) is None else value, text)


def conceal_again(text: str, lines: str) -> str:
    """Put the variables of `lines` back into the text of a URL in which uv has filled them in."""
    with _lock:
        known = {name: _values[name] for name in VARIABLE.findall(lines) if _values.get(name)}
    for name, value in known.items():
        text = re.sub(rf"(?<=[/?=]){re.escape(value)}(?![^/#& ])", f"${{{name}}}", text)
    return redact(conceal(text))


def with_one_variable_each(text: str) -> str:
    """Give a secret that stands in several URLs the name that it has first, so that a user has only that to set."""
    first, known = dict[str, str](), _known_values()
    return re.sub(r"CKPT_COMPAT_HIDDEN_\w+", lambda name: first.setdefault(known.get(name[0], name[0]), name[0]), text)


def note_variables(text: str) -> None:
    """Take the user's variables in a URL's path or query for secrets, since uv prints and stores their values."""
    after_hosts = " ".join(f"{url['place'].partition('/')[2]} {url['query']}" for url in URL.finditer(text))
    with _lock:
        _values.update({name: os.environ[name] for name in VARIABLE.findall(after_hosts) if name in os.environ})


def holds_credential(text: str) -> bool:
    """Say whether a URL in the text has a login, or a query with a field such as `token` or `Signature`."""
    return any(_is_login(url) or TOKEN_FIELD.search(url["query"] or "") for url in URL.finditer(text))


def has_secret_address(text: str) -> bool:
    """Say whether a URL has a secret after its host, where uv takes it for a part of the address and stores it."""
    places = (url["place"].partition("/")[2] for url in URL.finditer(text))
    revealed = URL.finditer(reveal(text))
    return any(map(VARIABLE.search, places)) or any(url["query"] or PATH_TOKEN.match(url["place"]) for url in revealed)


def _replace(text: str, replacement: Callable[[str], str]) -> str:
    def in_path(match: re.Match[str]) -> str:
        return match[0] if VARIABLE.fullmatch(match[2]) else match[1] + replacement(match[2])

    def in_url(url: re.Match[str]) -> str:
        login, query = url["login"], url["query"]
        if _is_login(url):
            login = replacement(quote(reveal(login), safe="%:"))
        if query and not re.fullmatch(r"(([\w-]+=)?\$\{\w+\}&?)+", query):
            query = replacement(reveal(query))
        place = PATH_TOKEN.sub(in_path, url["place"])
        return f"{url['scheme']}{f'{login}@' if login else ''}{place}{f'?{query}' if query else ''}"

    def in_loose_url(url: re.Match[str]) -> str:
        return url[0] if VARIABLE_LOGIN.fullmatch(url["login"]) else url["start"] + replacement(url["login"])

    text = URL.sub(in_url, text) if ":/" in text else text
    return LOOSE_LOGIN.sub(in_loose_url, text) if "@" in text else text


def _is_login(url: re.Match[str]) -> bool:
    """Say whether a URL has a secret login. A user name alone can be a token, but only on the web and to Redis."""
    if not (login := url["login"]) or VARIABLE_LOGIN.fullmatch(login):
        return False
    return ":" in login or bool(url["web"]) or url["scheme"].lower().startswith("redis")


def _known_values() -> dict[str, str]:
    with _lock:
        return _values | {name: os.environ[name] for name in os.environ if name.startswith("CKPT_COMPAT_HIDDEN_")}


def _bare_secrets(known: Mapping[str, str]) -> set[str]:
    """Return what is masked outside URLs too. That changes the words of an error, so it must be a secret for sure."""
    found = {os.environ[name] for name in os.environ if SECRET_SETTING.fullmatch(name)}
    for name, value in known.items():
        found |= {*TOKEN_FIELD.findall(value), value.partition(":")[2]}
        if TOKEN_LIKE.fullmatch(whole := value.removesuffix(":")) or SECRET_VARIABLE.search(name):
            found.add(whole)
    return found


def _masked(text: str, secrets: Iterable[str]) -> str:
    forms = {form for each in secrets for form in (each, unquote(each)) if len(form) >= SHORTEST_BARE}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, MASK)
    return text
