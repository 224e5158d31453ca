"""The part of the API that the baselines serve."""

from typing import Literal

from pydantic import BaseModel, Field


class Definition(BaseModel):
    """The body that creates an experiment."""

    arms: list[str]


class Choice(BaseModel):
    """The body of /choose."""

    experiment: str


class Decision(BaseModel):
    """The reply of /choose."""

    decision_id: str
    arm: str


class Feedback(BaseModel):
    """The body of /feedback."""

    decision_id: str
    reward: float = Field(ge=0, le=1)


class Receipt(BaseModel):
    """The reply of /feedback."""

    status: Literal["applied", "duplicate"]


class ArmStats(BaseModel):
    """One arm's counts."""

    decisions: int = 0
    observations: int = 0
    reward_sum: float = 0


class Stats(BaseModel):
    """The reply of an experiment's /stats."""

    arms: dict[str, ArmStats]
