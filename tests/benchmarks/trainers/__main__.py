"""Rehearse trainers from PyPI, and compare each answer with the one that was confirmed without `rehearse`."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

from compat.stacks.catalog import Stack, end_of
from compat.stacks.environments import prepare, process_environment

HERE = Path(__file__).parent
TABLE = tomllib.loads((HERE / "trainers.toml").read_text())
ROW = "{:<23}{:<9}{:<9}{:<15}{:>7}"
say = partial(print, file=sys.stderr)


def stack_of(trainer, interpreter):
    if interpreter:
        return Stack(label=interpreter.parent.parent.name, interpreter=interpreter)
    entry = dict(TABLE["stacks"][trainer["stack"]])
    return Stack(label=f"trainers-{trainer['stack']}", cutoff=end_of(entry.pop("date")), **entry)


def rehearse(trainer, environment):
    """Prepare the trainer's inputs in a temporary folder, and return its rehearsal and the seconds that this took."""
    with tempfile.TemporaryDirectory(prefix="trainers-") as folder:
        shutil.copytree(HERE / "inputs", folder, dirs_exist_ok=True)
        variables = process_environment(environment.stack) | TABLE["variables"]
        variables |= {name: str(Path(folder, name.lower())) for name in TABLE["caches"]}
        variables["PATH"] = os.pathsep.join([str(environment.interpreter.parent), variables["PATH"]])
        del variables["PYTHONDONTWRITEBYTECODE"]  # or each launch would compile the libraries again
        run = partial(subprocess.run, cwd=folder, env=variables, text=True)
        run(trainer["prepare"], shell=True, check=True, stdout=sys.stderr)
        commands = "--start", trainer["start"], "--restart", trainer["restart"]
        began = time.perf_counter()
        done = run([sys.executable, "-m", "compat", "rehearse", *commands, "--json"], stdout=subprocess.PIPE)
        seconds = time.perf_counter() - began
    if not done.stdout.strip():
        sys.exit(f"rehearse gave no answer, and ended with status {done.returncode}")
    return json.loads(done.stdout), seconds


def parse_arguments():
    parser = argparse.ArgumentParser(prog="nox -s bench -- trainers", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TRAINER", help=f"{', '.join(TABLE['trainers'])}; all by default")
    parser.add_argument("--python", metavar="INTERPRETER", help="use this environment, and build none")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in TABLE["trainers"]]:
        parser.error(f"there is no trainer {unknown[0]}: give {', '.join(TABLE['trainers'])}")
    if arguments.python and not shutil.which(arguments.python):
        parser.error(f"--python {arguments.python} is no program")
    interpreter = Path(shutil.which(arguments.python)).absolute() if arguments.python else None
    return arguments.names or list(TABLE["trainers"]), interpreter


def main():
    names, interpreter = parse_arguments()
    rows, mistakes = [ROW.format("trainer", "version", "answer", "lost", "seconds")], []
    for name in names:
        trainer = TABLE["trainers"][name]
        environment = prepare(stack_of(trainer, interpreter), say)
        if not (version := environment.packages.get(trainer["package"])):
            sys.exit(f"{environment.interpreter} has no {trainer['package']}. Name the trainers that it holds")
        say(f"Rehearsing {name} {version}")
        result, seconds = rehearse(trainer, environment)
        rows.append(ROW.format(name, version, result["answer"], ", ".join(result["lost"]) or "-", f"{seconds:.0f}"))
        is_remarked = trainer.get("remark", "") in " ".join(result["remarks"])
        if (result["answer"], set(result["lost"])) != (trainer["answer"], set(trainer["lost"])) or not is_remarked:
            truth = f"{name} should be {trainer['answer']}, with {' and '.join(trainer['lost']) or 'nothing'} lost."
            mistakes.append(
                "\n".join([truth, trainer["confirmed"], f"rehearse: {result['summary']}", result["output"]])
            )
    print(*rows, sep="\n")
    if mistakes:
        sys.exit("\n".join(mistakes))


if __name__ == "__main__":
    main()
