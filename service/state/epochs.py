"""Starting an experiment afresh: when it is created or reset, or found to have vanished."""

import logging
import os

from service.domain.stored_definition import StoredDefinition
from service.state.experiment import Experiment
from service.state.local_copy import LocalCopy
from service.state.state import State
from service.store.format.ids import SECRET_BYTES
from service.store.messages import Position

log = logging.getLogger(__name__)


async def begin_epoch(copy: LocalCopy, replaced: State | None, experiment: Experiment) -> bool:
    """False if the experiment is no longer `replaced`, and then nothing has changed."""
    store, start = copy.store, Position.of_new_epoch()
    expected = (replaced.position.epoch, replaced.experiment.version) if replaced else (b"", 0)
    secret = copy.signer.secret or os.urandom(SECRET_BYTES)
    snapshot, arms = State(experiment, start).snapshot(), experiment.stored.names_from(0)
    # It is listed before, so that none exists unlisted, and after, so that other workers read it.
    if replaced is None:
        await store.register(experiment.name)
    begun = await store.replace(
        copy.keys, expected, secret, start, experiment.version, snapshot, arms
    )
    await store.announce(experiment.name)
    return begun


async def recreate(copy: LocalCopy, lost: Experiment) -> None:
    """Redis has lost the experiment, as by a flush. Callers still need answers, so it restarts."""
    if await begin_epoch(
        copy, None, Experiment(StoredDefinition.first(lost.name, lost.definition))
    ):
        log.error(
            "Redis lost an experiment without its being deleted. It starts again with nothing "
            "learned; restore a backup to get that back.",
            extra={"experiment": lost.name},
        )
