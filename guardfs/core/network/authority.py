"""The certificate authority that only sandboxes trust, and the certificates that it issues for hosts with a secret.

Both are kept in the cache folder, which no sandbox sees, because importing `cryptography` would slow each start.
"""

import time
from typing import NamedTuple

from guardfs.base.storage import cached

VERSION = 1
_RENEWAL_SECONDS = 30 * 86400


class Identity(NamedTuple):
    """Both in PEM."""

    key: bytes
    certificate: bytes


def load_authority() -> Identity:
    return Identity(*cached("certificates/authority", VERSION, lambda: _issue(None, "guardfs sandbox authority")))


def identity_for(authority: Identity, host: str) -> Identity:
    key = (VERSION, authority.certificate, int(time.time() // _RENEWAL_SECONDS))
    return Identity(*cached(f"certificates/hosts/{host}", key, lambda: _issue(authority, host)))


def _issue(authority: Identity | None, name: str) -> tuple[bytes, bytes]:
    """A new key and its certificate. With no `authority`, they are an authority's own."""
    from datetime import UTC, datetime, timedelta

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

    from guardfs.base.hosts import as_address

    key = ec.generate_private_key(ec.SECP256R1())
    signer = serialization.load_pem_private_key(authority.key, None) if authority else key
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[-64:])])
    now, is_authority = datetime.now(UTC), authority is None
    builder = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(authority.certificate).subject if authority else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # An authority is never renewed, so its dates must not depend on a clock that may be wrong.
        not_valid_before=now - timedelta(days=31) if authority else datetime(2000, 1, 1),
        not_valid_after=now + timedelta(days=330) if authority else datetime(2099, 1, 1),
    )
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "encipher_only")
    usage = dict.fromkeys((*unused, "decipher_only"), False) | {"key_cert_sign": is_authority, "crl_sign": is_authority}
    # Strict clients, such as Python 3.13, want all of these.
    builder = builder.add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
    builder = builder.add_extension(x509.KeyUsage(digital_signature=True, **usage), True)
    builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    if authority:
        site = x509.IPAddress(address) if (address := as_address(name)) else x509.DNSName(name)
        builder = builder.add_extension(x509.SubjectAlternativeName([site]), False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
    pem = serialization.Encoding.PEM
    return (
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        builder.sign(signer, hashes.SHA256()).public_bytes(pem),
    )


class Certificates(NamedTuple):
    """What the relay needs to open TLS."""

    authority: Identity
    # The certificates that vouch for real hosts, as they were before the sandbox started.
    system: bytes
    persons: tuple[bytes, ...]
