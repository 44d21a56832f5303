"""An image's b-value, from the public tag or from wherever its maker keeps it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.values import convert_value


class PrivateTag(NamedTuple):
    creator: str
    group: int
    element: int  # within the creator's block
    vr: str


MAKERS_TAGS = (
    PrivateTag("SIEMENS MR HEADER", 0x0019, 0x0C, "IS"),
    PrivateTag("MMCPrivate", 0x0029, 0x30, "FD"),  # Hitachi and Fujifilm
    PrivateTag("GEMS_PARM_01", 0x0043, 0x39, "IS"),
    PrivateTag("Image Private Header", 0x0065, 0x09, "FD"),  # United Imaging
    PrivateTag("Philips Imaging DD 001", 0x2001, 0x03, "FL"),
    PrivateTag("PHILIPS IMAGING DD 001", 0x2001, 0x03, "FL"),
)
BLOCKS = range(0x10, 0x100)
# Siemens names a sequence *ep_b800t, and Canon comments b=1500(0.4,0.0,0.9).
IN_TEXT = {"SequenceName": re.compile(r"_b(\d+)"), "ImageComments": re.compile(r"^b=(\d+)")}
# GE may add a billion, and has small flags there in other sequences. Philips writes 1.7e38 for none.
GE_OFFSET = 10**9
PLAUSIBLE = (10, 20_000)

B_VALUE_TAGS = {
    *(int(Tag(keyword)) for keyword in ("DiffusionBValue", *IN_TEXT)),
    *(tag.group << 16 | block for tag in MAKERS_TAGS for block in BLOCKS),
    *(tag.group << 16 | block << 8 | tag.element for tag in MAKERS_TAGS for block in BLOCKS),
}


def b_value(header: pydicom.Dataset) -> float:
    """In s/mm2: the largest that the header gives, or 0."""
    found = [0.0]
    for value in _stated(header):
        first = value[0] if isinstance(value, MultiValue | list) else value
        with suppress(TypeError, ValueError):
            number = float(first)
            found.append(number - GE_OFFSET if number >= GE_OFFSET else number)
    return max((number for number in found if PLAUSIBLE[0] <= number <= PLAUSIBLE[1]), default=0.0)


def _stated(header: pydicom.Dataset) -> Iterator[Any]:
    yield _decoded(header, Tag("DiffusionBValue"), "FD")
    for keyword, pattern in IN_TEXT.items():
        yield from pattern.findall(str(header.get(keyword) or ""))
    for tag in MAKERS_TAGS:
        for block in _blocks_of(header, tag):
            yield _decoded(header, Tag(tag.group, block << 8 | tag.element), tag.vr)


def _blocks_of(header: pydicom.Dataset, tag: PrivateTag) -> list[int]:
    """De-identification may keep a b-value and drop its creator, whose block is nearly always the first."""
    first, last = (tag.group << 16 | block for block in (BLOCKS[0], BLOCKS[-1]))
    creators = {key & 0xFF: _decoded(header, key, "LO") for key in map(int, header.keys()) if first <= key <= last}
    creators.setdefault(BLOCKS[0], tag.creator)
    return [block for block, creator in creators.items() if creator == tag.creator]


def _decoded(header: pydicom.Dataset, tag: int, vr: str) -> Any:
    """A PACS that does not know an element passes it on as bytes. None if it is absent or makes no sense."""
    try:
        value = header[tag].value
        if isinstance(value, bytes):
            return convert_value(vr, RawDataElement(Tag(tag), vr, len(value), value, 0, True, True))
    except (KeyError, ValueError, OverflowError, BytesLengthException):
        return None
    return value
