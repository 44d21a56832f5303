"""The federation's certificate authority, and the link's certificate."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509 import verification

from common.errors import UserError
from common.storage import SECRET, write_text

AUTHORITY_LIFE = timedelta(days=20 * 365)
CERTIFICATE_LIFE = timedelta(days=365)
RENEW_WITHIN = timedelta(days=30)
# So that a site with a slow clock gets as far as being told about its clock.
BACKDATING = timedelta(days=30)
PEM = serialization.Encoding.PEM


def certificate_file(folder: Path) -> Path:
    """The link's key and its chain, in one file so that they are replaced together."""
    return folder / "server.pem"


def create_authority(folder: Path) -> str:
    """Returns its certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"ProstaFed federation {secrets.token_hex(4)}")
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # certificates and CRLs only
    certificate = (
        _builder(name, name, key, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )
    write_text(folder / "ca.key", _key_text(key), SECRET)
    write_text(folder / "ca.pem", _text([certificate]))
    return _text([certificate])


def issue_certificate(folder: Path, host: str) -> None:
    authority_key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
    assert isinstance(authority_key, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name("ProstaFed link"), read_certificates(folder / "ca.pem")[0].subject, key, CERTIFICATE_LIFE)
        .add_extension(x509.SubjectAlternativeName([_host_name(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    write_text(certificate_file(folder), _key_text(key) + _text([certificate]), SECRET)


def checked_own_certificate(chain_file: Path, key_file: Path, host: str, authorities: str) -> str:
    """An institution's certificate as the text of `certificate_file`, if sites with these `authorities` accept it."""
    leaf, *intermediates = chain = read_certificates(chain_file)
    try:
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise UserError(f"{key_file} is not a PEM private key without a password.") from None
    if key.public_key() != leaf.public_key():
        raise UserError(f"{key_file} is not the key of the first certificate in {chain_file}.")
    store = verification.Store(x509.load_pem_x509_certificates(authorities.encode()))
    # Sites check with OpenSSL, which asks less of an institution's extensions than the public web does.
    policy = verification.ExtensionPolicy.permit_all()
    builder = (
        verification.PolicyBuilder()
        .store(store)
        .extension_policies(
            ca_policy=policy.require_present(x509.BasicConstraints, verification.Criticality.AGNOSTIC, None),
            ee_policy=policy.require_present(x509.SubjectAlternativeName, verification.Criticality.AGNOSTIC, None),
        )
    )
    try:
        builder.build_server_verifier(_host_name(host)).verify(leaf, intermediates)
    except verification.VerificationError as error:
        raise UserError(
            f"Sites would not accept {chain_file}: {error}. It must be in date, name {host}, and hold the chain "
            "up to the root that was given to server init with --ca."
        ) from None
    return _key_text(key) + _text(chain)


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} holds no PEM certificate.") from None


def roots_in(path: Path) -> str:
    return _text(read_certificates(path))


def expiry(folder: Path) -> datetime:
    return read_certificates(certificate_file(folder))[0].not_valid_after_utc


def renew_if_due(folder: Path, host: str) -> str | None:
    """Renew a certificate of our own that is about to expire. For an institution's, returns a warning."""
    if expiry(folder) - datetime.now(UTC) > RENEW_WITHIN:
        return None
    if read_certificates(certificate_file(folder))[0].issuer != read_certificates(folder / "ca.pem")[0].subject:
        return f"The link's certificate is valid only until {expiry(folder):%Y-%m-%d}; give a new one to server renew."
    issue_certificate(folder, host)
    return None


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - BACKDATING, now + life
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _host_name(host: str) -> x509.IPAddress | x509.DNSName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _text(certificates: list[x509.Certificate]) -> str:
    return "".join(certificate.public_bytes(PEM).decode() for certificate in certificates)


def _key_text(key: PrivateKeyTypes) -> str:
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
