"""Packets as the content of Flower messages."""

import safetensors.numpy
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from common.protocol.messages import Packet

MESSAGE_TYPE = "query"


def to_content(packet: Packet) -> RecordDict:
    # One array in all, because Flower makes an HTTP request for each.
    data = safetensors.numpy.save(dict(packet.arrays))
    payload = Array(dtype="uint8", shape=(len(data),), stype="safetensors", data=data)
    return RecordDict({"header": ConfigRecord({"json": packet.header}), "arrays": ArrayRecord({"all": payload})})


def from_content(content: RecordDict) -> Packet:
    header = content.config_records["header"]["json"]
    return Packet(str(header), safetensors.numpy.load(content.array_records["arrays"]["all"].data))
