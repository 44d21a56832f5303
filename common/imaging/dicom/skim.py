"""Pick a few top-level elements out of a little-endian DICOM file.

pydicom builds a data set for every item of every sequence that it passes, which is most of its time on a slice.
"""

import struct
from collections.abc import Container
from typing import BinaryIO

from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

SHORT_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_16}
LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
DELIMITER_GROUP = 0xFFFE
ENDS = (0xFFFEE00D, 0xFFFEE0DD)
OPEN_LENGTH = 0xFFFFFFFF
WINDOW_BYTES = 2**14
# A window is moved on while this much of it is left, so an element's header and any wanted value lie within it.
RESERVE_BYTES = 2**11

Element = tuple[bytes, bytes]  # the VR, empty if it is implicit, and the undecoded value
_header = struct.Struct("<HH2sH").unpack_from
_long = struct.Struct("<I").unpack_from


class Unusual(Exception):
    """The file needs a full reader: it is cut short, or not encoded as it says."""


class Skimmer:
    """Walks a file's elements through a window, so that a long value is never read."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.window = stream.read(WINDOW_BYTES)
        self.at = 0  # in the window

    def skim(self, wanted: Container[int], last: int, implicit: bool) -> dict[int, Element]:
        """The `wanted` elements from here on. It stops at the first whose tag is past `last`."""
        try:
            return self._skim(wanted, last, implicit)
        except struct.error:
            raise Unusual from None

    def _skim(self, wanted: Container[int], last: int, implicit: bool) -> dict[int, Element]:
        found: dict[int, Element] = {}
        window, at, depth = self.window, self.at, 0
        while True:
            if at > WINDOW_BYTES - RESERVE_BYTES:
                self._stream.seek(at - len(window), 1)
                window, at = self._stream.read(WINDOW_BYTES), 0
            group, number, vr, length = _header(window, at)
            tag = group << 16 | number
            if tag > last and not depth:
                self.window, self.at = window, at
                return found
            at += 8
            if implicit or group == DELIMITER_GROUP:
                vr = b""
                (length,) = _long(window, at - 4)
            elif vr in LONG_VRS:
                (length,) = _long(window, at)
                at += 4
            elif vr not in SHORT_VRS:
                raise Unusual
            if length == OPEN_LENGTH:
                if vr == b"UN" or (tag in wanted and not depth):  # An unknown sequence's items have implicit VRs.
                    raise Unusual
                depth += 1
                continue
            if depth:
                depth -= tag in ENDS
            elif tag in wanted:
                if at + length > len(window):
                    raise Unusual
                found[tag] = vr, window[at : at + length]
            at += length
