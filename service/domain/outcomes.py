"""What an experiment accepts as a reward, and how a decision's events add up."""

import numpy as np

from service.domain.decisions import FeedbackRequest
from service.domain.errors import InvalidRequest, InvalidReward
from service.domain.parsing import suggestion
from service.state.experiment import Experiment
from service.store.format.records import Chunk, pack_ids


def check_form(request: FeedbackRequest) -> None:
    """That the fields sent belong together, whatever the experiment."""
    if request.get("reward") is None and request.get("rewards") is None:
        if not request.get("shown"):
            raise InvalidRequest("reward: send `reward`, `rewards` or `shown: true`.")
    elif request.get("reward") is not None and request.get("rewards") is not None:
        raise InvalidRequest("rewards: send either `reward` or `rewards`, not both.")
    if "decision_id" in request:
        return
    if request.get("unit") is None or request.get("experiment") is None:
        raise InvalidRequest(
            "decision_id: send the id that /choose gave, or `experiment`, `unit` and `event_id`."
        )
    if request.get("event_id") is None and (
        request.get("reward") is not None or request.get("rewards") is not None
    ):
        raise InvalidRequest(
            "event_id: feedback by unit needs one, so that a retry cannot reward a later decision."
        )


def accepted(experiment: Experiment, value: float, field: str = "reward") -> float:
    """One event's value, clipped if the experiment allows that."""
    rules = experiment.reward
    if rules.min <= value <= rules.max and not experiment.needs_binary_rewards:
        return value
    low = (
        min(rules.min, rules.min - rules.max, -rules.max) if rules.aggregate == "sum" else rules.min
    )
    if not low <= value <= rules.max:
        if not rules.clip:
            raise InvalidReward(
                f"{field}: {value} is outside the range {low:g} to {rules.max:g}. Send a value in "
                "range, or change the experiment's reward.min, reward.max or reward.clip."
            )
        value = min(max(value, low), rules.max)
    if experiment.needs_binary_rewards and value not in (rules.min, rules.max):
        raise InvalidReward(
            f"{field}: {experiment.policy.name} takes only {rules.min:g} or {rules.max:g}, "
            f"not {value}."
        )
    return value


def full_rewards(
    experiment: Experiment, chunk: Chunk, number: int, given: dict[str, float]
) -> tuple[float, tuple[bytes, bytes], bool]:
    """The played arm's reward, a `Lesson`'s rewards, and whether any was clipped."""
    if experiment.reward.aggregate != "first":
        raise InvalidReward("rewards: full feedback needs reward.aggregate: first.")
    if unknown := given.keys() - experiment.row_of.keys():
        name = min(unknown)
        hint = suggestion(name, experiment.listed)
        raise InvalidReward(f"rewards.{name}: there is no such arm{hint}.")
    named = chunk.details(number).eligible
    eligible = experiment.mask_of(named) if named else experiment.available_at(chunk.version)
    played = experiment.row_of_id[chunk.arm_and_probability(number)[0]]
    rows = sorted({played, *np.flatnonzero(eligible).tolist()})
    names = [experiment.arms[row].name for row in rows]
    if missing := [name for name in names if name not in given]:
        raise InvalidReward(
            f"rewards.{missing[0]}: is missing. Full feedback needs every arm that was eligible."
        )
    values = [accepted(experiment, given[name], f"rewards.{name}") for name in names]
    packed = pack_ids(experiment.ids[rows]), np.array(values, dtype="<f8").tobytes()
    return values[rows.index(played)], packed, values != [given[name] for name in names]
