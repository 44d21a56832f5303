"""Pick a few top-level values out of the first bytes of a little-endian DICOM file.

pydicom builds a data set for every item of every sequence that it passes, which is most of its time on a slice.
"""

import struct
from collections.abc import Container

from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

SHORT_VRS, LONG_VRS = ({vr.encode() for vr in vrs} for vrs in (EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32))
DELIMITER_GROUP, ENDS, OPEN_LENGTH = 0xFFFE, (0xFFFEE00D, 0xFFFEE0DD), 0xFFFFFFFF
_element, _long = struct.Struct("<HH2sH").unpack_from, struct.Struct("<I").unpack_from


class Unusual(Exception):
    """The file needs a full reader: it is long, cut short, or not encoded as it says."""


def skim(data: bytes, at: int, implicit: bool, wanted: Container[int], last: int) -> tuple[dict[int, bytes], int]:
    """The undecoded values of the `wanted` tags from `at` on, and where the first element after `last` starts."""
    found, depth = dict[int, bytes](), 0
    try:
        while True:
            group, number, vr, length = _element(data, at)
            tag = group << 16 | number
            if tag > last and not depth:
                return found, at
            at += 8
            if implicit or group == DELIMITER_GROUP:
                (length,) = _long(data, at - 4)
            elif vr in LONG_VRS:
                (length,), at = _long(data, at), at + 4
            elif vr not in SHORT_VRS:
                raise Unusual
            if length == OPEN_LENGTH:
                depth += 1
                continue
            if depth:
                depth -= tag in ENDS
            elif tag in wanted:
                found[tag] = data[at : at + length]
            at += length
    except struct.error:
        raise Unusual from None
