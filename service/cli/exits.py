"""The exit codes, listed in docs/reference/cli.md. A mistake in the command line is click's 2."""

import click


class RefusedError(click.ClickException):
    """The input is wrong, and nothing changed."""

    exit_code = 1


class UnreachableError(click.ClickException):
    """The service or its Redis is down. Trying again later may work."""

    exit_code = 3


class UnauthorizedError(click.ClickException):
    """The key is missing, unknown or not allowed to do this."""

    exit_code = 4


class NotFoundError(click.ClickException):
    """There is no such experiment or decision."""

    exit_code = 5


class ConflictError(click.ClickException):
    """The change would lose what was learned or count it twice, or an id was used before."""

    exit_code = 6
