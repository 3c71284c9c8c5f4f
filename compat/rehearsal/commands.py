"""Turn a command as the user typed it into the shell line and the variables of one launch."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from compat.model.files import WORKER
from compat.model.secrets import MASK, SHORTEST_BARE, redact
from compat.model.topology import Topology, local_devices
from compat.processes.group import WORKER_VARIABLES
from compat.stacks.environments import Environment

STARTUP = WORKER / "watching" / "startup"
PLACEHOLDER = re.compile(r"(?<!\$)\{(dir|checkpoint|processes)\}")
QUOTED_OR_PLACEHOLDER = re.compile(rf"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|{PLACEHOLDER.pattern}""", re.S)
SECRET_WORD = r"(?:token|secret|password|passwd|(?:api|access|private|secret)[-_]?key|credentials?)"
SECRET_NAME = re.compile(rf"(?i)(?:^|_){SECRET_WORD}(?:_ID)?$")
SECRET_ARGUMENT = re.compile(rf"""(?i)(?:--[\w.-]*{SECRET_WORD}\s+|{SECRET_WORD}=)("[^"]*"|'[^']*'|[^\s"']+)""")
# A tokenizer's settings are named like secrets.
SPECIAL_TOKEN = re.compile(r"(?i)(pad|[be]os|unk|mask|sep|cls|stop)[-_]token")


@dataclass(frozen=True)
class Place:
    """A place is where a command runs. With neither a stack nor a topology, it runs as it would without us."""

    environment: Environment | None = None
    topology: Topology | None = None

    def variables(self, programs: Path) -> dict[str, str]:
        """Return the variables of a launch. `programs` is a new folder, for what must come first on PATH."""
        found = dict(os.environ)
        found["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), found.get("PYTHONPATH")]))
        found.setdefault("PYTHONUNBUFFERED", "1")  # or a killed command's last lines would be lost
        if self.environment:
            found["PATH"] = os.pathsep.join([*_folders_of(self.environment, programs), found.get("PATH", os.defpath)])
            if not self.environment.stack.interpreter:  # or each launch might compile all of its libraries again
                found["CKPT_COMPAT_STACKS"] = str(self.environment.interpreter.parents[2])
        if self.environment or self.topology:
            found |= {
                name: WORKER_VARIABLES[name] for name in ("JAX_PLATFORMS", "DS_ACCELERATOR", "CUDA_VISIBLE_DEVICES")
            }
            found.setdefault("GLOO_SOCKET_IFNAME", WORKER_VARIABLES["GLOO_SOCKET_IFNAME"])
        if self.topology:
            flag = "--xla_force_host_platform_device_count"
            others = re.sub(rf"{flag}=\d+", "", found.get("XLA_FLAGS", ""))
            found["XLA_FLAGS"] = f"{others} {flag}={local_devices(self.topology)}".strip()
            found.pop("JAX_NUM_CPU_DEVICES", None)
        return found


def _folders_of(environment: Environment, programs: Path) -> list[str]:
    """Return the folders for PATH. An interpreter that the user gave may have another name than `python`."""
    programs.mkdir()
    for name in ("python", "python3"):
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(environment.interpreter))} "$@"\n')
        (programs / name).chmod(0o755)
    return [str(programs), str(environment.interpreter.parent)]


def placeholders_in(command: str) -> set[str]:
    return set(PLACEHOLDER.findall(command))


def shell_line(command: str, values: Mapping[str, object]) -> str:
    """Fill in the placeholders, each quoted as its place needs, and keep the watcher on any PYTHONPATH that it sets."""

    def fill(match: re.Match[str]) -> str:
        quote = match[0][0] if match[0][0] in "'\"" else ""

        def value(name: re.Match[str]) -> str:
            text = str(values[name[1]])
            return text if shlex.quote(text) == text else f"{quote}{shlex.quote(text)}{quote}"

        return PLACEHOLDER.sub(value, match[0])

    watched = re.sub(r"(?<![\w${])PYTHONPATH=", lambda match: f"{match[0]}{shlex.quote(str(STARTUP))}:", command)
    return QUOTED_OR_PLACEHOLDER.sub(fill, watched)


def programs_in(command: str) -> list[Path]:
    """Return the Python files that a command names."""
    return [path for word in re.findall(r"""[^\s"'=]+\.py\b""", command) if (path := Path(word)).is_file()]


def without_secrets(text: str, *commands: str) -> str:
    """Mask the tokens and passwords that the commands or the environment hold, wherever they stand in a text."""
    secrets = {value for name, value in os.environ.items() if SECRET_NAME.search(name)}
    for command in commands:
        matches = SECRET_ARGUMENT.finditer(SPECIAL_TOKEN.sub("", command))
        secrets |= {match[1].strip("\"'") for match in matches if "$" not in match[1]}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK) if len(secret) >= SHORTEST_BARE else text
    return redact(text)
