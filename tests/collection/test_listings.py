import pytest

from adapter.collection import tables
from adapter.collection.database import Database, begin_reading
from adapter.collection.listings import Comparison, Listings
from adapter.collection.values import NUMBER
from tests.collection.support import named, rows_of, with_metadata
from tests.index.support import vectors

RANGE = Comparison("a", NUMBER, (">= ?", "< ?"), (2, 5))
METADATA = [{"a": row % 7, "list": [row % 2, row % 3]} for row in range(2000)]


@pytest.mark.parametrize(
    ("where", "passes"),
    [
        ({"a": {"$gte": 2, "$lt": 5}}, lambda held: 2 <= held["a"] < 5),
        ({"a": {"$nin": [0, 6]}}, lambda held: held["a"] not in (0, 6)),
        ({"list": {"$contains": 1}, "a": 2}, lambda held: 1 in held["list"] and held["a"] == 2),
    ],
)
def test_a_broad_filter_follows_changes_to_its_first_last_and_middle_rows(path, where, passes):
    notes, held = with_metadata(path, METADATA), dict(enumerate(METADATA))
    for deleted, changed in (2, [9]), (1999, [1992, 1998]), (1000, [1003]), (3, range(100, 200)), (4, []):
        hits = notes.search(vectors(1), 2000, where=where)[0]
        assert sorted(rows_of(hits)) == [row for row in held if passes(held[row])]
        notes.delete(f"id {deleted}")
        del held[deleted]
        held |= {row: METADATA[row - 2] for row in changed}
        notes.upsert(named(changed), vectors(len(changed)), metadata=[held[row] for row in changed])


def test_an_order_that_was_read_later_is_not_used_for_an_earlier_view(path):
    notes, listings, database = with_metadata(path, METADATA), Listings(), Database(path / "collection.sqlite")
    with database.reading() as earlier, database.reading() as later:
        before = tables.latest_change(begin_reading(earlier))
        notes.delete(where={"a": 3})
        after = tables.latest_change(begin_reading(later))
        assert len(listings.rows(later, after, RANGE)) == sum(held["a"] in (2, 4) for held in METADATA)
        assert len(listings.rows(earlier, before, RANGE)) == sum(held["a"] in (2, 3, 4) for held in METADATA)
