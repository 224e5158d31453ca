"""Folds an import's journal entry into what an experiment has learned."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from policies.learning.learned_state import LearnedState
from service.state.experiment import Experiment


def add_import(experiment: Experiment, learned: LearnedState, content: Sequence[Any]) -> int:
    """Returns the number of observations."""
    ids, rows, contexts = content[:3]
    if isinstance(rows, bytes):  # Format 1 has no slots.
        rows = rows, bytes(len(contexts))
    if not contexts:
        return 0
    totals = np.frombuffer(rows[0]).reshape(-1, 4)
    learned.add_history(
        experiment.rows_of(np.frombuffer(ids, "<i8")),
        totals,
        np.frombuffer(rows[1], np.uint8).astype(np.int64),
        experiment.contexts.arrays(contexts) if experiment.problem.has_context else None,
    )
    return round(float(totals[:, 0].sum()))
