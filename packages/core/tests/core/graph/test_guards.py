"""The quick check of guards on dicts gives what looking each one up would."""

import operator
import sys
import threading
import types
import warnings

from hypothesis import given, settings
from hypothesis import strategies as st

import sporo as ms
from sporo._core.graph.guards import Guards, Place, length
from sporo._core.graph.jit import EagerWarning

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


def test_another_thread_may_change_other_attributes_during_a_trace():
    state, done = types.SimpleNamespace(scale=2.5, **{f"old{at}": at for at in range(2000)}), threading.Event()

    def churn():
        while not done.is_set():
            for at in range(100):
                setattr(state, f"new{at}", at)
            for at in range(100):
                delattr(state, f"new{at}")

    thread, interval = threading.Thread(target=churn), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        with warnings.catch_warnings(action="ignore", category=EagerWarning):
            results = [ms.jit(lambda x: x * state.scale)(ms.tensor(2.0)).item() for _ in range(20)]
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert results == [5.0] * 20


def test_a_scalar_that_keeps_giving_way_to_an_equal_one_is_laid_out_once_more(monkeypatch):
    holder, guards, seals = {"rate": float("2.5")}, Guards(), []
    guards.expect(Place(operator.getitem, holder, "rate", "rate"), holder["rate"])
    guards.seal()
    monkeypatch.setattr(guards, "seal", lambda: seals.append(Guards.seal(guards)))
    for text in ["2.5", "2.5", "3.5", "2.5"]:
        holder["rate"] = float(text)
        assert guards.hold() == (text == "2.5")
    del holder["rate"]
    assert not guards.hold() and len(seals) == 1
