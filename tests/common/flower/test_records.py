import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from common.flower.local_grid import LocalGrid
from common.flower.records import DTYPES, MESSAGE_TYPE, concatenated, from_content, join, split, to_content
from common.protocol.messages import Packet


def as_sent(packet):
    head, parts = split(LocalGrid({}, {}).create_message(to_content(packet, "signed"), MESSAGE_TYPE, 2, "site"))
    return head, concatenated(parts)


@given(st.text(), st.dictionaries(st.text(min_size=1), arrays(st.sampled_from(DTYPES), array_shapes(min_side=0))))
def test_a_packet_comes_back_the_same_and_aligned(header, sent):
    packet, signature = from_content(join(*as_sent(Packet(header, sent))).content)
    assert (packet.header, signature, packet.digests) == (header, "signed", Packet("", sent).digests)
    assert all(array.flags.aligned for array in packet.arrays.values())


@pytest.mark.parametrize("change", [{"dtype": "object"}, {"dtype": "float64"}, {"shape": [-1]}, {"shape": [2**31 - 1]}])
def test_arrays_that_are_not_as_stated_are_refused(change):
    head, tail = as_sent(Packet("", {"x": np.zeros(64, np.float32)}))
    array = head.content.items[1].array_record.items[0].value
    array.ClearField(*change)
    array.MergeFrom(type(array)(**change))
    with pytest.raises(ValueError):
        join(head, tail)


def test_a_message_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        head, tail = as_sent(Packet("", {"x": np.zeros(64, np.float32)}))
        from_content(join(head, tail).content)
        held = weakref.ref(tail)
        del tail
        assert held() is None
    finally:
        gc.enable()
