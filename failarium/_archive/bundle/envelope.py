"""The envelope of bundle-v2: one AES-GCM message in a JSON object, never whole in memory."""

import base64
import binascii
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO, Literal

import attrs

from failarium._model import decode
from failarium._util import cancel, encoding, limits
from failarium._util.blob import CHUNK, Spool
from failarium._util.errors import FailariumError

if TYPE_CHECKING:  # it is slow to load, and most cases are not sealed
    from cryptography.hazmat.primitives.ciphers import Cipher, modes

MOST_BYTES = 1024 * limits.MIB

_ITERATIONS = 600_000
_ACCEPTED_ITERATIONS = range(100_000, 2_000_001)
_SALT, _NONCE, _TAG = 16, 12, 16
_ASSOCIATED = b"infernosim.bundle:v2"
_MARGIN = 4096
"""The most JSON that may stand before the ciphertext, and after it."""
_CIPHERTEXT = re.compile(rb'"ciphertext"\s*:\s*"')


@attrs.frozen(kw_only=True)
class _Derivation:
    name: Literal["PBKDF2-HMAC-SHA256"]
    iterations: int
    salt: str


@attrs.frozen(kw_only=True)
class _Encryption:
    name: Literal["AES-256-GCM"]
    nonce: str


@attrs.frozen(kw_only=True)
class _EnvelopeHeader:
    """The envelope with its ciphertext cut out. The fields are in the order written."""

    format: Literal["infernosim.bundle"]
    version: Literal[2]
    kdf: _Derivation
    cipher: _Encryption
    ciphertext: Literal[""]


def recognise(file: BinaryIO) -> bool:
    """Whether `file` sets out to be an envelope, sound or not."""
    head = encoding.decode(os.pread(file.fileno(), _MARGIN, 0)).lstrip()
    return head.startswith("{") and ('"infernosim.bundle"' in head or '"ciphertext"' in head)


def write(file: BinaryIO, plaintext: Iterable[bytes], passphrase: bytes) -> None:
    salt, nonce = os.urandom(_SALT), os.urandom(_NONCE)
    header = _EnvelopeHeader(
        format="infernosim.bundle",
        version=2,
        kdf=_Derivation(name="PBKDF2-HMAC-SHA256", iterations=_ITERATIONS, salt=_text(salt)),
        cipher=_Encryption(name="AES-256-GCM", nonce=_text(nonce)),
        ciphertext="",
    )
    before, _, after = json.dumps(attrs.asdict(header), separators=(",", ":")).rpartition('"')
    encryptor = _cipher(passphrase, salt, _ITERATIONS, nonce).encryptor()
    encryptor.authenticate_additional_data(_ASSOCIATED)

    def put(text: str) -> None:
        limits.check("the sealed file", file.tell() + len(text), MOST_BYTES)
        file.write(text.encode())

    put(before)
    held = b""
    for chunk in plaintext:
        cancel.check()
        held += encryptor.update(chunk)
        whole = len(held) - len(held) % 3  # base64 joins up only at every third byte
        put(_text(held[:whole]))
        held = held[whole:]
    put(f'{_text(held + encryptor.finalize() + encryptor.tag)}"{after}')


def read(file: BinaryIO, passphrase: bytes, label: str) -> Iterator[bytes]:
    """The plaintext. The tag has been verified by the time that this returns."""
    from cryptography.exceptions import InvalidTag

    header, span = _header(file, label)
    if (iterations := header.kdf.iterations) not in _ACCEPTED_ITERATIONS:
        bounds = f"{_ACCEPTED_ITERATIONS[0]:,} to {_ACCEPTED_ITERATIONS[-1]:,}"
        raise malformed(label, f"it asks for {iterations:,} key-derivation rounds, not {bounds}")
    salt = _binary(header.kdf.salt.encode(errors="replace"), label)
    nonce = _binary(header.cipher.nonce.encode(errors="replace"), label)
    if (len(salt), len(nonce)) != (_SALT, _NONCE):
        raise malformed(label, f"its salt must have {_SALT} bytes, and its nonce {_NONCE}")
    # Both passes read a private copy, so nobody can change the message once it is verified.
    message = Spool().add(_ciphertext(file, span, label))
    if (size := message.size - _TAG) < 0:
        raise malformed(label, "its ciphertext is too short to hold a tag")
    cipher = _cipher(passphrase, salt, iterations, nonce)

    def decrypt() -> Iterator[bytes]:
        decryptor = cipher.decryptor()
        decryptor.authenticate_additional_data(_ASSOCIATED)
        for start in range(0, size, CHUNK):
            cancel.check()
            yield decryptor.update(message.read(start, min(start + CHUNK, size)))
        decryptor.finalize_with_tag(message.read(size))

    try:
        for _ in decrypt():
            pass
    except InvalidTag:
        raise FailariumError(
            f"cannot open {label}: the passphrase is wrong, or the file was changed",
            code="integrity_error",
        ) from None
    return decrypt()


def malformed(label: str, why: str) -> FailariumError:
    return FailariumError(f"{label} is not a valid bundle: {why}", code="format_error")


def _header(file: BinaryIO, label: str) -> tuple[_EnvelopeHeader, range]:
    """All of the envelope but its ciphertext, and where in the file that is."""
    limits.check(label, size := file.seek(0, os.SEEK_END), MOST_BYTES)
    file.seek(0)
    if not (opening := _CIPHERTEXT.search(head := file.read(_MARGIN))):
        raise malformed(label, "it is no JSON object with a ciphertext, or it was cut short")
    # Base64 has no quote in it, so the first one near the end closes the string.
    tail_at = file.seek(max(opening.end(), size - _MARGIN))
    rest, quote, after = file.read(_MARGIN).partition(b'"')
    if not quote:
        raise malformed(label, "it was cut short")
    what = f"the envelope of {label}"
    document = decode.load_json_strictly(head[: opening.end()] + quote + after, what)
    strict = decode.strict_converter(forbid_extra_keys=True)
    header = decode.decode(
        document, _EnvelopeHeader, what=what, code="format_error", converter=strict
    )
    return header, range(opening.end(), tail_at + len(rest))


def _ciphertext(file: BinaryIO, span: range, label: str) -> Iterator[bytes]:
    file.seek(span.start)
    for start in span[::CHUNK]:
        cancel.check()
        text = file.read(min(CHUNK, span.stop - start))
        if text.endswith(b"=") and start + CHUNK < span.stop:
            raise malformed(label, "its base64 is damaged")
        yield _binary(text, label)


def _binary(text: bytes, label: str) -> bytes:
    try:
        data = binascii.a2b_base64(text, strict_mode=True)
    except binascii.Error:
        raise malformed(label, "its base64 is damaged") from None
    # The last group has spare bits that no tag covers. They must be zero, or a change goes unseen.
    if (spare := len(data) % 3) and base64.b64encode(data[-spare:]) != text[-4:]:
        raise malformed(label, "its base64 is damaged")
    return data


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _cipher(passphrase: bytes, salt: bytes, iterations: int, nonce: bytes) -> "Cipher[modes.GCM]":
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC

    key = PBKDF2HMAC(SHA256(), length=32, salt=salt, iterations=iterations).derive(passphrase)
    return Cipher(algorithms.AES(key), modes.GCM(nonce))
