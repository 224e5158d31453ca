import pytest

from service.files.spool import Spool


@pytest.mark.parametrize("count", [0, 2, 3, 7])
def test_the_items_come_back_in_order_every_time(count):
    spool = Spool(batch_size=3)
    for item in range(count):
        spool.append(item)
    assert list(spool) == list(spool) == list(range(count))
