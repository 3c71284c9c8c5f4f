"""The commands that look after stacks."""

import click

from compat.model.errors import UsageError


@click.command()
@click.option("--remove", multiple=True, metavar="NAME", help="Delete the environments of a stack, or of `all`.")
@click.option("--build", multiple=True, metavar="STACK", help="Build a stack now, not on first use.")
def stacks(remove: tuple[str, ...], build: tuple[str, ...]) -> None:
    """List the stacks with their versions, and build or remove their environments."""
    from compat.model.locations import cache_directory
    from compat.planning.config import read_config
    from compat.planning.preparation import built
    from compat.planning.request import chosen_stacks
    from compat.report.progress import Progress
    from compat.report.terminal import print_table
    from compat.stacks import inventory

    for label in inventory.remove_named(remove):
        click.echo(f"Removed {label}")
    built(chosen_stacks(read_config(None), build)[0], Progress().say)
    if not (remove or build):
        print_table(("Stack", "Versions", "Built"), inventory.listing())
        click.echo(f"Environments are in {cache_directory()}. They share files with uv's cache: see `uv cache clean`.")


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
def lock(names: tuple[str, ...]) -> None:
    """Resolve stacks of matrix/stacks/stacks.toml as of their dates, and rewrite their locks."""
    from compat.model.files import write_text
    from compat.stacks.locking import companions_text, lock_text
    from compat.stacks.references import find_stacks
    from compat.stacks.uv import BrokenStackError

    for reference, found in find_stacks(names or ["all"]).items():
        for stack in found:
            if not (stack.lock and stack.companions_lock):
                raise UsageError(f"{reference} is not a dated stack of matrix/stacks/stacks.toml, so it has no lock")
            try:
                write_text(stack.lock, lock_text(stack))
                write_text(stack.companions_lock, companions_text(stack, stack.lock.read_text()))
            except BrokenStackError as error:
                raise UsageError(f"stack {stack.label} does not resolve: {error}") from error
            click.echo(f"Locked {stack.label}")
