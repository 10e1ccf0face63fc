"""Metadata and filters from so few keys and values that they often meet."""

from hypothesis import strategies as st

from tests.collection.support import COMPARISONS

ORDERED = [-1, 0, 1, 1.0, 1.5, 2**53 + 1, 2.0**53, "", "1", "a", "A", "a\0b", "é", "\U0001f600", "\uffff"]
SCALARS = [*ORDERED, True, False, None]
KEYS = ["a", "b", "a.b"]

keys, scalars = st.sampled_from(KEYS), st.sampled_from(SCALARS)
metadata = st.dictionaries(keys, scalars | st.lists(scalars, max_size=3) | st.just({"b": 1}))
_operators = st.one_of(
    st.tuples(st.sampled_from(["$eq", "$ne", "$contains"]), scalars),
    st.tuples(st.sampled_from(["$in", "$nin"]), st.lists(scalars, max_size=4)),
    st.tuples(st.sampled_from(list(COMPARISONS)), st.sampled_from(ORDERED)),
)
filters = st.recursive(
    st.dictionaries(keys, scalars | st.lists(_operators, min_size=1, max_size=3).map(dict), min_size=1, max_size=2),
    lambda inner: st.one_of(
        st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1),
        st.fixed_dictionaries({"$not": inner}),
    ),
    max_leaves=5,
)
