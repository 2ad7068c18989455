import gzip
import hashlib
import json
import os
import random
import re
import tarfile

import pytest

import failarium as fa
from failarium._archive.bundle import envelope, tar
from support import bundles
from support.bundles import PASSPHRASE, entry, packed
from support.tools import REFERENCE_VECTORS, REPOSITORY, needs_reference_vectors, refused

FILES = {
    "a/b/deep.txt": b"deep",
    "a.txt": b"",
    "big.bin": random.Random(0).randbytes(2_500_001),
    "n" * 200: b"a long name",
    "notes/données 日本語.txt": b"\r\n",
}


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)


@pytest.fixture
def opening(tmp_path):
    """Opens an envelope, and sees to it that a refusal leaves nothing."""

    def attempt(document, passphrase=PASSPHRASE):
        path = tmp_path / "given.bundle"
        path.write_bytes(document) if isinstance(document, bytes) else bundles.save(path, document)
        try:
            fa.bundle.unseal(path, tmp_path / "out", passphrase)
        except fa.FailariumError:
            assert list(tmp_path.iterdir()) == [path]
            raise
        return held(tmp_path / "out")

    return attempt


@pytest.mark.slow
def test_a_folder_comes_back_as_it_was_and_owner_only(project, tmp_path):
    bundle = fa.bundle.seal(project(FILES), tmp_path / "b", PASSPHRASE)
    written = fa.bundle.unseal(bundle, out := tmp_path / "out", PASSPHRASE)

    assert held(out) == FILES
    assert written == [out / name for name in FILES]
    for path in [bundle, out, *out.rglob("*")]:
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)


@pytest.mark.slow
def test_another_tool_opens_what_we_seal(project, tmp_path):
    bundle = fa.bundle.seal(project(FILES), tmp_path / "b", PASSPHRASE)

    assert re.fullmatch(
        r'{"format":"infernosim.bundle","version":2,"kdf":{"name":"PBKDF2-HMAC-SHA256",'
        r'"iterations":600000,"salt":"[^"]{22}=="},"cipher":{"name":"AES-256-GCM",'
        r'"nonce":"[^"]{16}"},"ciphertext":"[^"]+"}',
        bundle.read_text(),
    )
    members = bundles.members(bundle)
    assert [(info.name, data) for info, data in members] == list(FILES.items())
    assert {(i.type, i.mode, i.uid, i.uname, i.mtime) for i, _ in members} == {
        (tarfile.REGTYPE, 0o600, 0, "", 0)
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "vectors",
    [
        pytest.param(REPOSITORY / "spec" / "vectors", id="ours"),
        pytest.param(REFERENCE_VECTORS, id="reference", marks=needs_reference_vectors),
    ],
)
def test_the_vector_opens(vectors, tmp_path):
    expected = json.loads((vectors / "bundle-v2" / "expected.json").read_bytes())

    fa.bundle.unseal(vectors / "bundle-v2" / expected["bundle"], tmp_path, expected["passphrase"])

    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in held(tmp_path).items()}
    assert hashes == expected["files"]


def test_any_dialect_of_tar_and_any_layout_of_json_opens(opening):
    long, split = "g" * 150, "d" * 90 + "/" + "f" * 90
    document = bundles.envelope(
        packed(
            entry(long, b"gnu", tarfile.GNU_FORMAT),
            entry(split, b"ustar", tarfile.USTAR_FORMAT),
            entry("./é", b"pax", mtime=1.5),
        )
    )
    text = json.dumps(dict(reversed(document.items())), indent=2).replace("\n", "\r\n") + "\r\n"

    assert opening(text.encode("utf-8-sig")) == {long: b"gnu", split: b"ustar", "é": b"pax"}


def test_a_wrong_passphrase_is_refused(opening):
    with refused("integrity_error", "passphrase is wrong"):
        opening(bundles.envelope(packed(entry("a"))), PASSPHRASE + " ")


@pytest.mark.slow
def test_every_flipped_bit_and_every_truncation_is_refused(opening, monkeypatch):
    monkeypatch.setattr(envelope, "_ACCEPTED_ITERATIONS", range(1, 10))  # only to save time
    plaintext = packed(entry("a", b"x"))
    plaintext += bytes(-len(plaintext) % 3)  # so that the last base64 group has spare bits
    sound = json.dumps(bundles.envelope(plaintext, 1), separators=(",", ":")).encode()
    chance = random.Random(0)
    spare_bits = [match.start() - 1 for match in re.finditer(b"==", sound)]
    flips = [(at, chance.randrange(8)) for at in range(len(sound))]
    flips += [(at, bit) for at in spare_bits for bit in range(8)]
    damaged = [sound[:at] + bytes([sound[at] ^ 1 << bit]) + sound[at + 1 :] for at, bit in flips]

    for data in damaged + [sound[:size] for size in range(0, len(sound), 3)] + [sound[:-1]]:
        with pytest.raises(fa.FailariumError) as caught:
            opening(data)
        assert caught.value.code in ("format_error", "integrity_error")
    assert len(spare_bits) == 2
    assert opening(sound) == {"a": b"x"}


@pytest.mark.parametrize(
    ("section", "field", "value", "message"),
    [
        ("kdf", "iterations", 99_999, "100,000 to 2,000,000"),
        ("kdf", "iterations", 10**12, "100,000 to 2,000,000"),
        ("kdf", "iterations", "600000", "whole number"),
        ("kdf", "salt", "AAAA", "16 bytes"),
        ("kdf", "name", "scrypt", "PBKDF2"),
        ("cipher", "nonce", "é", "base64"),
        (None, "version", 3, "version"),
        (None, "comment", "hello", "comment"),
        (None, "ciphertext", "AAAA", "too short"),
    ],
)
def test_settings_out_of_bounds_are_refused(opening, section, field, value, message):
    document = bundles.envelope(b"", 1)
    document["kdf"]["iterations"] = 100_000
    (document[section] if section else document)[field] = value

    with refused("format_error", message):
        opening(document)


UNSAFE = {
    "plain relative": packed(entry("ok", b"x"), entry("../escape")),
    "not a plain": packed(entry("/absolute")),
    "is not a plain": packed(entry("a", pax_headers={"path": "a/../../b"})),
    "a link": packed(entry("link", type=tarfile.SYMTYPE, linkname="..")),
    "link, folder": packed(entry("a"), entry("b", type=tarfile.LNKTYPE, linkname="a")),
    "folder or device": packed(entry("folder", type=tarfile.DIRTYPE)),
    "not a regular": packed(entry("a", pax_headers={"GNU.sparse.major": "1"})),
    "occurs twice": packed(entry("a"), entry("./a")),
    "both a file and a folder": packed(entry("a/b"), entry("a")),
    "two sizes": packed(entry("a", pax_headers={"size": "9"})),
    "extended header": packed(entry("x", b"0 path=a\n", type=tarfile.XHDTYPE), entry("a")),
    "sound tar": packed(entry("a"), b"?" * 512),
    "after the end": packed(entry("a"), bytes(1024), entry("hidden")),
    "tar was cut short": gzip.compress(entry("a", b"x", size=5000)),
    "gzip stream was cut short": packed(entry("a"))[:-4],
    "sound gzip": b"plain text",
}


@pytest.mark.slow
@pytest.mark.parametrize("message", UNSAFE)
def test_unsafe_content_is_refused_and_leaves_nothing(opening, message):
    with refused("format_error", message):
        opening(bundles.envelope(UNSAFE[message]))


@pytest.mark.parametrize(
    "fields", [{"size": (256 << 20) + 1}, {"size": 1 << 30, "type": tarfile.XHDTYPE}]
)
def test_oversized_content_is_refused_by_its_header(opening, fields):
    with refused("limit_exceeded"):
        opening(bundles.envelope(packed(entry("bomb", **fields))))


def test_an_oversized_envelope_is_refused_unread(tmp_path):
    bundle = bundles.save(tmp_path / "b", bundles.envelope(b"", 1))
    os.truncate(bundle, (1 << 30) + 1)

    with refused("limit_exceeded"):
        fa.bundle.unseal(bundle, tmp_path / "out", PASSPHRASE)


@pytest.mark.parametrize(
    ("code", "message", "spoil"),
    [
        ("validation_error", "symbolic link", lambda root: (root / "l").symlink_to("a")),
        ("validation_error", "not a regular file", lambda root: os.mkfifo(root / "pipe")),
        ("validation_error", "backslash", lambda root: (root / "b\\c").touch()),
        ("validation_error", "no file", lambda root: (root / "a").unlink()),
        ("limit_exceeded", "'a'", lambda root: sparse(root / "a", (256 << 20) + 1)),
        ("limit_exceeded", "content", lambda root: [sparse(root / n, 1 << 28) for n in "bcde"]),
    ],
)
def test_what_could_not_be_opened_is_not_sealed(project, tmp_path, code, message, spoil):
    spoil(root := project({"a": "x"}))

    with refused(code, message):
        fa.bundle.seal(root, tmp_path / "b", PASSPHRASE)
    assert list(tmp_path.iterdir()) == [root]


@pytest.mark.slow
def test_content_that_outgrows_the_envelope_is_not_sealed(project, tmp_path, monkeypatch):
    monkeypatch.setattr(envelope, "MOST_BYTES", 3_000_000)
    root = project(FILES)

    with refused("limit_exceeded", "sealed file"):
        fa.bundle.seal(root, tmp_path / "b", PASSPHRASE)
    assert list(tmp_path.iterdir()) == [root]


@pytest.mark.slow
def test_nothing_is_overwritten_or_sealed_weakly(project):
    root = project({"a": "x", "taken": "mine"})

    with refused("validation_error", "12 bytes"):
        fa.bundle.seal(root, root / "new", "eleven byte")
    with refused("conflict_error"):
        fa.bundle.seal(root, root / "taken", PASSPHRASE)
    with refused("validation_error", "its own source"):
        fa.bundle.seal(root / "a", root / "a", PASSPHRASE, force=True)
    fa.bundle.seal(root, root / "taken", PASSPHRASE, force=True)
    with refused("conflict_error"):
        fa.bundle.unseal(root / "taken", root, PASSPHRASE)
    assert [info.name for info, _ in bundles.members(root / "taken")] == ["a"]


@pytest.mark.slow
def test_a_case_too_large_for_one_entry_travels_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(tar, "ENTRY_BYTES", 1_000_000)
    case = fa.Case(command=["true"], files=FILES)
    plain = fa.Archive.write(case, tmp_path / "bug.failarium")

    bundle = fa.bundle.seal(plain, tmp_path / "b", PASSPHRASE)

    pieces = bundles.members(bundle)
    assert [info.name for info, _ in pieces] == [f"bug.failarium.00{n}" for n in (1, 2, 3)]
    assert b"".join(data for _, data in pieces) == plain.read_bytes()
    fa.bundle.unseal(bundle, tmp_path / "out", PASSPHRASE)
    assert held(tmp_path / "out") == {"bug.failarium": plain.read_bytes()}
    assert fa.Archive.read(bundle, passphrase=PASSPHRASE) == case
