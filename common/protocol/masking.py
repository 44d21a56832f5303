"""Pairwise masks that cancel in a sum (Bonawitz et al. 2017, doi 10.1145/3133956.3133982).

Two sites agree on a secret by X25519. HKDF turns it and the sum's context into an AES-CTR key, whose
stream one site adds and the other subtracts. Integers wrap around, so the total is exact.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from common.keys import PublicKeys, SiteKeys
from common.protocol.encoding import Encoded

# With two, each would learn the other's term from the total.
MIN_ROSTER = 3
CHUNK_BYTES = 2**17  # A chunk and its streams stay in the processor's cache.
Mask = tuple[bytes, int]  # a seed, and 1 to add its stream or -1 to subtract it


def pair_masks(site: str, keys: SiteKeys, roster: Mapping[str, PublicKeys], context: str) -> list[Mask]:
    return [
        (_seed(keys.secret_with(public), "pair", context), 1 if site < peer else -1)
        for peer, public in roster.items()
        if peer != site
    ]


def self_mask_seed(keys: SiteKeys, context: str) -> bytes:
    """For a mask that cancels with no other, so that a sum stays shut until every site hands its seed over."""
    return _seed(keys.masking.private_bytes_raw(), "self", context)


def apply_masks(term: Encoded, masks: Iterable[Mask]) -> None:
    """In place."""
    streams = [(Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor(), sign) for seed, sign in masks]
    zeros, buffer = np.zeros(CHUNK_BYTES, np.uint8), np.empty(CHUNK_BYTES + 16, np.uint8)
    for array in (term.statistics, term.update):
        values, length = array.reshape(-1, copy=False), CHUNK_BYTES // array.itemsize
        for start in range(0, len(values), length):
            chunk = values[start : start + length]
            for stream, sign in streams:
                stream.update_into(zeros[: chunk.nbytes].data, buffer.data)
                (np.add if sign > 0 else np.subtract)(chunk, buffer[: chunk.nbytes].view(chunk.dtype), out=chunk)


def _seed(secret: bytes, purpose: str, context: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, salt=None, info=f"prostafed {purpose} mask {context}".encode()).derive(secret)
