import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.protocol.encoding import MAX_SITES, STATISTIC_LIMIT, UPDATE_LIMIT, OutOfRange, Summand, decode, encode
from common.protocol.plugin import Total


def total(summands):
    first, *others = (encode(summand, 1 / len(summands)) for summand in summands)
    for other in others:
        first.add(other)
    return Total({}, {}, *decode(first))


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20), st.randoms())
def test_a_sum_is_exact_in_any_order(values, random):
    summands = [Summand(np.array([value])) for value in values]
    found = total(summands).statistics[0]
    assert found == pytest.approx(math.fsum(values), rel=1e-15, abs=1e-14)
    random.shuffle(summands)
    assert total(summands).statistics[0] == found


def test_nothing_overflows_at_the_limits():
    update = np.array([UPDATE_LIMIT, -UPDATE_LIMIT], np.float32)
    found = total([Summand(np.array([STATISTIC_LIMIT, 0.5]), update)] * MAX_SITES)
    assert found.statistics.tolist() == [MAX_SITES * STATISTIC_LIMIT, MAX_SITES / 2]
    assert found.update == pytest.approx(update, abs=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e16])
def test_what_cannot_be_added_exactly_is_refused(value):
    for vectors in ([np.array([1, value])], [np.ones(1), np.array([1, value], np.float32)]):
        with pytest.raises(OutOfRange):
            Summand(*vectors)
