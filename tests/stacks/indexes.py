"""Serve package indexes and git repositories on the loopback address, which can demand a login or a token."""

import base64
import functools
import hashlib
import http.server
import shutil
import subprocess
import threading
import zipfile
from pathlib import Path
from urllib.parse import quote

LOGIN = "me:hunter2"
# It needs nothing from an index, so a project that uses it builds offline.
BACKEND = """
import shutil

def build_wheel(folder, *_, **__):
    shutil.copy("{wheel}", folder)
    return "{wheel}"

build_editable = build_wheel
"""
BUILT_PROJECT = """
[project]
name = "{name}"
version = "1.0"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
PROJECT_WITH_INDEX = """
[project]
name = "trainer"
version = "1"
requires-python = ">=3.9"
dependencies = {dependencies}
[dependency-groups]
other = ["own"]
[tool.uv.sources]
own = {{index = "corp"}}
[[tool.uv.index]]
name = "corp"
url = "{url}"
explicit = true
{more}
"""


def write_wheel(folder, name, origin, version="1.0", requires=(), tag="py3-none-any"):
    """Write a wheel whose module says where it came from."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"ORIGIN = {origin!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def write_project(folder, name, origin):
    wheel = write_wheel(folder, name, origin)
    (folder / "backend.py").write_text(BACKEND.format(wheel=wheel.name))
    (folder / "pyproject.toml").write_text(BUILT_PROJECT.format(name=name))


class Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        index = self.server
        index.asked.append(self.path)
        login = index.login and f"Basic {base64.b64encode(index.login.encode()).decode()}"
        if (login and self.headers["Authorization"] != login) or (index.token and index.token not in self.path):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            self.send_header("Content-Length", "0")
            return self.end_headers()
        return super().send_head()

    def log_message(self, *_):
        pass


class Index(http.server.ThreadingHTTPServer):
    def __init__(self, folder: Path, login="", token=""):
        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.folder, self.login, self.token, self.asked = folder, login, token, []
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/simple"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, **details):
        """Publish a wheel, and return its URL and its hash."""
        wheel = write_wheel(self.folder / "simple" / name, name, self.folder.name, **details)
        return f"{self.url}/{name}/{quote(wheel.name)}", hashlib.sha256(wheel.read_bytes()).hexdigest()

    def add_source(self, name):
        """Publish a source archive, and no wheel."""
        write_project(self.folder / "work" / f"{name}-1.0", name, "source")
        shutil.make_archive(self.folder / "simple" / name / f"{name}-1.0", "gztar", self.folder / "work", f"{name}-1.0")

    def add_repository(self, name, subdirectory):
        """Publish a git repository with a project in a subdirectory, and return its URL and its commit."""
        work = self.folder / "work"
        write_project(work / subdirectory, name, "git")
        git = "git -c user.name=a -c user.email=a@localhost"
        script = f"git init -q && git add . && {git} commit -qm a && git clone -q --bare . ../repo.git"
        script += " && git -C ../repo.git update-server-info && git rev-parse HEAD"
        return f"{self.root}/repo.git", subprocess.check_output(script, shell=True, cwd=work, text=True).strip()

    def with_login(self, url, login=None):
        return url.replace("://", f"://{login or self.login}@")
