import pytest

from benchmarks import collection
from benchmarks.contenders.vector_stores import STORES, K
from tests.benchmarks.test_commands import run, table_rows


def test_the_command_prints_a_row_with_the_recall_of_each_kind_of_query(tiny_file):
    result = run(collection, tiny_file, "--only", "ours")
    assert result.exit_code == 0, result.output
    assert [cell.partition(" ")[2] for cell in table_rows(result.stdout)["Collection"][1:4]] == ["(1.000)"] * 3


def test_a_result_that_is_repeated_or_outside_the_filter_is_a_miss(tiny):
    records = collection.records_for(tiny)
    load = collection.workload(tiny, records, collection.FILTERS["1% filter"])
    nearest = [str(row) for row in (tiny.base @ tiny.queries[0]).argsort()[::-1]]
    passing = [id for id in nearest if records.metadata[int(id)]["tenant"] == 0]
    outside = next(id for id in nearest if id not in passing)
    recalls = [
        collection.recall_of(records, tiny.queries[0], load.spans[0], load.scores[0], ids)
        for ids in (passing[:K], [outside, passing[0], passing[0], passing[K]])
    ]
    assert recalls == [1, 1 / K]


@pytest.mark.parametrize("name", STORES)
def test_each_store_keeps_to_a_filter_and_finds_the_neighbours(name, tiny, tmp_path):
    pytest.importorskip(STORES[name].module)
    records = collection.records_for(tiny)
    store = collection.opened(name, tmp_path, tiny.queries[0], records)
    load = collection.workload(tiny, records, collection.FILTERS["30% filter"])
    cell = collection.query_cell(store, records, tiny.queries, load)
    assert float(cell.partition("(")[2][:-1]) >= collection.LEAST_RECALL
