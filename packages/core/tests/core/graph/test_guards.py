"""The quick check of guards on dicts gives what looking each one up would."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from sporo._core.graph.guards import Guards, Place, length

KEYS, VALUES = st.sampled_from("abcdef"), st.sampled_from([object(), object(), 1000, 2.5])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(KEYS, VALUES),
    st.sets(KEYS) | st.just(set("abcdef")),
    st.sampled_from([None, length, list]),
    st.lists(st.tuples(st.sampled_from(["set", "drop", "move", "equal", "restore"]), KEYS, VALUES), max_size=8),
)
def test_a_dict_that_keeps_changing(holder, named, summarise, changes):
    guards, first = Guards(), dict(holder)
    for key in sorted(named & holder.keys()):
        guards.expect(Place(operator.getitem, holder, key, key), holder[key])
    if summarise:
        guards.expect_summary(summarise, holder, "its summary")
    guards.seal()
    for change, key, value in changes:
        if change == "set":
            holder[key] = value
        elif change == "restore":
            holder.clear()
            holder.update(first)
        elif key in holder and change == "equal":
            holder[key] = float(str(holder[key])) if type(holder[key]) is float else holder[key]
        elif key in holder:
            old = holder.pop(key)
            holder.update({key: old} if change == "move" else {})
        is_same = all(key in holder and holder[key] == first[key] for key in named & first.keys())
        assert guards.hold() == (is_same and (not summarise or summarise(holder) == summarise(first)))
