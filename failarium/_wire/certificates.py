"""A certificate authority that lasts as long as this process, and whose key never leaves it."""

import datetime
import ipaddress
import secrets
import ssl
import tempfile
from functools import cache, lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

_PEM = serialization.Encoding.PEM


class Authority:
    """Only programs that are handed `pem` trust it."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Failarium throw-away CA {secrets.token_hex(4)}")
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        certificate = (
            self._certificate(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)  # signatures, certificates and revocation lists
            .sign(self._key, hashes.SHA256())
        )
        self.pem = certificate.public_bytes(_PEM)
        self.context = lru_cache(maxsize=256)(self._context)

    def _context(self, host: str) -> ssl.SSLContext:
        """What a server needs in order to pass for `host`."""
        key = ec.generate_private_key(ec.SECP256R1())
        name: x509.GeneralName
        try:
            name = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = (
            self._certificate(_name("Failarium"), key)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(issuer, critical=False)
            .add_extension(purpose, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module loads keys from files only, so the file gets a password that is not kept.
        password = secrets.token_hex().encode()
        locked = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificate.public_bytes(_PEM))
            file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked))
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context

    def _certificate(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey
    ) -> x509.CertificateBuilder:
        identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=datetime.datetime(2000, 1, 1),  # A replay may set its clock back.
            not_valid_after=datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=365),
        ).add_extension(identifier, critical=False)


@cache
def authority() -> Authority:
    return Authority()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
