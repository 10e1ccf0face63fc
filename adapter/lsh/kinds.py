"""The kinds of tables, by the value of the `planes` option that chooses each."""

from adapter.lsh.fitted import FittedTables
from adapter.lsh.protocol import TablesClass
from adapter.lsh.textbook import TextbookTables

KINDS: dict[str, TablesClass] = {"fitted": FittedTables, "gaussian": TextbookTables}
