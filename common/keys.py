"""A site's keys: one signs, one agrees on masks. The private halves are made at the site and never leave it."""

import base64
import secrets
import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from pydantic import Field

from common.settings import Frozen
from common.storage import SECRET, digest, read_json, write_json

ECDSA = ec.ECDSA(hashes.SHA256())
Hex256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class PublicKeys(Frozen):
    signing: Annotated[str, Field(max_length=400)]  # P-256 as PEM, which is how Flower names a node
    masking: Hex256  # X25519

    @property
    def fingerprint(self) -> str:
        """128 bits, short enough to read out over the telephone."""
        return " ".join(textwrap.wrap(digest(self.signing, self.masking)[:32], 4))


@dataclass(frozen=True)
class SiteKeys:
    signing: ec.EllipticCurvePrivateKey
    masking: x25519.X25519PrivateKey
    _secrets: dict[str, bytes] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def at(cls, path: Path) -> "SiteKeys":
        """The keys in this file, which is made if there is none."""
        if not path.exists():
            signing = ec.generate_private_key(ec.SECP256R1()).private_numbers().private_value
            write_json(path, {"signing": f"{signing:064x}", "masking": secrets.token_hex(32)}, SECRET)
        stored = read_json(path)
        return cls(
            ec.derive_private_key(int(stored["signing"], 16), ec.SECP256R1()),
            x25519.X25519PrivateKey.from_private_bytes(bytes.fromhex(stored["masking"])),
        )

    @cached_property
    def public(self) -> PublicKeys:
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        signing = self.signing.public_key().public_bytes(serialization.Encoding.PEM, form).decode()
        return PublicKeys(signing=signing, masking=self.masking.public_key().public_bytes_raw().hex())

    def sign(self, text: str) -> str:
        return base64.b64encode(self.signing.sign(text.encode(), ECDSA)).decode()

    def secret_with(self, peer: PublicKeys) -> bytes:
        if peer.masking not in self._secrets:
            public = x25519.X25519PublicKey.from_public_bytes(bytes.fromhex(peer.masking))
            self._secrets[peer.masking] = self.masking.exchange(public)
        return self._secrets[peer.masking]


def is_signed(text: str, signature: str, public_key: str) -> bool:
    try:
        key = serialization.load_pem_public_key(public_key.encode())
        if not isinstance(key, ec.EllipticCurvePublicKey):
            return False
        key.verify(base64.b64decode(signature), text.encode(), ECDSA)
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True
