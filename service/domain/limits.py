"""The stated limits. Past one, a request is refused quickly."""

BODY_BYTES = 4 * 2**20
HEADER_BYTES = 64 * 2**10
STALLED_SECONDS = 15  # for a client to send one request, or to read any of its answer
JSON_DEPTH = 32
BATCH_ITEMS = 1_000
PAYLOAD_BYTES = 64 * 2**20  # in one batch's answer, if every slot had the largest payload
IMPORT_ROWS = 10_000
ARMS = 10_000
SLATE = 100
CONTEXT_DIMENSIONS = 256
ARM_FEATURES = 256
ITEMS = 1_000_000  # in one experiment; beyond that, the longest idle are forgotten
ITEM_FEATURES = 16
ITEM_IDLE_SECONDS = 90 * 86_400  # after its windows have closed
ITEMS_LISTED = 1_000  # on one page
PRICE_STEPS = 32
PRICE_RATIO = 10  # between a price and the list price, either way
NAME_LENGTH = 200
EXPERIMENTS = 10_000
STATE_BYTES = 16 * 2**20  # for one copy of one experiment's policy state
MAGNITUDE = 1e15  # of a reward, a price or a count, so that sums of their squares stay finite
WAITING_ITEMS = 50_000  # unanswered in one worker
WAITING_BYTES = 64 * 2**20  # the same, including requests that are still being received
SKEW_SECONDS = 300  # by which feedback may be dated before its decision, since clocks differ
