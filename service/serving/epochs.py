"""Starting an experiment afresh: when it is created or reset, or found to have vanished."""

import logging
import os

from service.domain.stored_definition import Design
from service.state.experiment import Experiment
from service.state.local_copy import Mirror
from service.state.state import View
from service.store.format.ids import SECRET_BYTES
from service.store.messages import Position

log = logging.getLogger(__name__)


async def begin(mirror: Mirror, replaced: View | None, experiment: Experiment) -> bool:
    """False if the experiment is no longer `replaced`, and then nothing has changed."""
    store, design = mirror.store, experiment.design
    expected = (
        (replaced.position.epoch, replaced.experiment.design.version) if replaced else (b"", 0)
    )
    secret = mirror.signer.secret if mirror.signer else os.urandom(SECRET_BYTES)
    start = Position(os.urandom(4), 1, os.urandom(8))
    snapshot = View(experiment, start).snapshot()
    # Listed before, so that none exists unlisted; and after, so that other workers read it.
    if replaced is None:
        await store.register(design.name)
    arms = design.issued_since(0)
    begun = await store.replace(
        mirror.keys, expected, secret, start, design.version, arms, snapshot
    )
    await store.announce(design.name)
    return begun


async def revive(mirror: Mirror) -> None:
    """Redis has lost the experiment, as by a flush. Callers still need answers, so it restarts."""
    assert mirror.lost is not None
    design = mirror.lost.experiment.design
    if await begin(mirror, None, Experiment(Design.first(design.name, design.definition))):
        log.error(
            "Redis lost an experiment without its being deleted. It starts again with nothing "
            "learned; restore a backup to get that back.",
            extra={"experiment": design.name},
        )
