"""The defaults that `--help` shows. They are not in settings.py, which is slow to import."""

from typing import Final

HOST: Final = "127.0.0.1"
PORT: Final = 8000
WORKERS: Final = 1
LOG_LEVEL: Final = "info"
