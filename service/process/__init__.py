"""The processes of `manyarms serve`: a master, its workers and the private Redis."""

DRAIN_SECONDS = 15  # how long a worker that is told to stop may take to finish its requests


class StartError(Exception):
    """The service cannot start. The message names the cause and the fix."""
