"""What the tests of metrics share."""

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(max_examples=30, deadline=None, derandomize=True, database=None)


SEEDS = st.integers(0, 1000)


def scored(metric, *batches):
    for batch in batches:
        metric.update(*batch)
    return metric.eval()
