"""The `manyarms` command. A subcommand is imported only when it runs, so that help is instant."""

import io
import sys
from difflib import get_close_matches
from importlib import import_module
from typing import Any, cast

import click
from click.shell_completion import CompletionItem

COMMANDS = {
    "serve": ("serve", "Run the service."),
    "demo": ("demo", "Run the service with simulated traffic."),
    "apply": ("apply", "Create or update experiments from a YAML or JSON file."),
    "list": ("list", "List the experiments."),
    "stats": ("stats", "Show what an experiment has learned."),
    "items": ("items", "Write out a catalogue's items, with recommended prices."),
    "choose": ("choose", "Ask for a decision."),
    "feedback": ("feedback", "Report a decision's outcome."),
    "import": ("import_history", "Load past counts or logs into an experiment."),
    "export": ("export", "Write out an experiment's decision log."),
    "evaluate": ("evaluate", "Estimate what an arm or a policy would have earned."),
    "simulate": ("simulate", "Compare policies in a simulated world."),
    "loadtest": ("loadtest", "Drive a running service with simulated traffic."),
    "backup": ("backup", "Save experiments from Redis to a file."),
    "restore": ("restore", "Load experiments from a backup."),
}
"""Each command's module under `commands`, and its line in the help."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _ = COMMANDS[cmd_name]
        return cast(click.Command, import_module(f"service.cli.commands.{module}").command)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        near = [] if args[0] in COMMANDS else get_close_matches(args[0], COMMANDS, 1, 0.7)
        if near and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. Did you mean {near[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from service.files.tables.text import FileError
        from service.process import StartError

        try:
            return super().invoke(ctx)
        except (FileError, StartError) as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return [
            CompletionItem(name, help=summary)
            for name, (_, summary) in COMMANDS.items()
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="manyarms")
def main() -> None:
    """An online decision service: choose an arm, report the outcome, and it learns."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no fault
        sys.stdout.reconfigure(errors="backslashreplace")
