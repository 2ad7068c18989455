"""Bundles made and opened in memory, straight from the specification, as another tool would."""

import base64
import gzip
import hashlib
import io
import json
import tarfile

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

PASSPHRASE = "a dummy passphrase"
_ASSOCIATED = b"infernosim.bundle:v2"


def _cipher(passphrase, salt, iterations):
    return AESGCM(hashlib.pbkdf2_hmac("sha256", passphrase.encode(), salt, iterations))


def envelope(plaintext, iterations=100_000):
    salt, nonce = bytes(range(16)), bytes(range(12))
    message = _cipher(PASSPHRASE, salt, iterations).encrypt(nonce, plaintext, _ASSOCIATED)
    salt, nonce, message = (base64.b64encode(part).decode() for part in (salt, nonce, message))
    return {
        "format": "infernosim.bundle",
        "version": 2,
        "kdf": {"name": "PBKDF2-HMAC-SHA256", "iterations": iterations, "salt": salt},
        "cipher": {"name": "AES-256-GCM", "nonce": nonce},
        "ciphertext": message,
    }


def save(path, document):
    path.write_text(json.dumps(document, separators=(",", ":")))
    return path


def entry(name, data=b"", format=tarfile.PAX_FORMAT, **fields):
    """One tar entry, whose header may say anything."""
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(data), **fields}.items():
        setattr(info, field, value)
    return info.tobuf(format, "utf-8") + data + bytes(-len(data) % 512)


def packed(*entries):
    return gzip.compress(b"".join(entries) + bytes(1024))


def members(path, passphrase=PASSPHRASE):
    """Each tar entry of a bundle, with its content."""
    document = json.loads(path.read_bytes())
    kdf, nonce = document["kdf"], base64.b64decode(document["cipher"]["nonce"])
    cipher = _cipher(passphrase, base64.b64decode(kdf["salt"]), kdf["iterations"])
    plaintext = cipher.decrypt(nonce, base64.b64decode(document["ciphertext"]), _ASSOCIATED)
    with tarfile.open(fileobj=io.BytesIO(plaintext), mode="r:gz") as archive:
        return [(info, archive.extractfile(info).read()) for info in archive]
