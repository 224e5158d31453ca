"""The client of the manyarms decision service.

with Client("http://127.0.0.1:8000") as client:
    decision = client.choose("banner", default="red")
    client.feedback(decision.decision_id, 1)
"""

from manyarms_client.clients import AsyncClient, Client
from manyarms_client.errors import (
    BufferFullError,
    ConflictError,
    ManyarmsError,
    NotFoundError,
    RefusedError,
    UnauthorizedError,
    UnavailableError,
)
from manyarms_client.models import (
    ChooseRequest,
    Decision,
    FeedbackEvent,
    Item,
    ListedItem,
    Status,
    Undelivered,
)

__all__ = [
    "AsyncClient",
    "BufferFullError",
    "ChooseRequest",
    "Client",
    "ConflictError",
    "Decision",
    "FeedbackEvent",
    "Item",
    "ListedItem",
    "ManyarmsError",
    "NotFoundError",
    "RefusedError",
    "Status",
    "UnauthorizedError",
    "UnavailableError",
    "Undelivered",
]
