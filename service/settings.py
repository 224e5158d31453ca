"""The service's settings."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, ByteSize, Field, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from service import defaults


def _split(keys: object) -> object:
    if not isinstance(keys, str):
        return keys
    return [key.strip() for key in keys.split(",") if key.strip()]


Keys = Annotated[list[str], NoDecode, BeforeValidator(_split), Field(repr=False)]


class Settings(BaseSettings):
    """Each setting is also read from `MANYARMS_<NAME>` in the environment."""

    model_config = SettingsConfigDict(
        env_prefix="MANYARMS_", env_ignore_empty=True, hide_input_in_errors=True
    )

    host: str = defaults.HOST
    port: int = Field(defaults.PORT, ge=0, le=65535)
    workers: int = Field(defaults.WORKERS, ge=1, le=256)
    redis_url: str | None = Field(None, repr=False)
    data_dir: Path | None = None
    redis_memory: ByteSize | None = Field(None, ge=2**24)
    """The limit of the private Redis (by default half the memory), or of one that states none."""
    log_level: Literal["debug", "info", "warning", "error"] = defaults.LOG_LEVEL
    api_keys: Keys = []
    read_keys: Keys = []
    admin_keys: Keys = []
    allow_unsafe_redis: bool = False  # start even if Redis evicts keys or does not persist
    allow_no_aof: bool = False  # start without an append-only file, but not if Redis evicts keys
    wait_replicas: int | None = Field(None, ge=0)
    """How many replicas must have a reward before it is acknowledged; by default all in step."""

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: object) -> object:
        """Kubernetes sets MANYARMS_PORT=tcp://... in pods beside a Service named manyarms."""
        return defaults.PORT if str(port).startswith("tcp://") else port

    @field_validator("log_level", mode="before")
    @classmethod
    def _ignore_case(cls, level: object) -> str:
        return str(level).lower()

    def as_environment(self) -> dict[str, str]:
        """The variables from which another process reads these same settings."""
        return {
            f"MANYARMS_{name.upper()}": ",".join(value) if isinstance(value, list) else str(value)
            for name, value in self.model_dump(exclude_none=True).items()
        }

    @property
    def has_keys(self) -> bool:
        return bool(self.api_keys or self.read_keys or self.admin_keys)
