"""Archives taken apart and put together with the standard library alone, as another tool would."""

import hashlib
import json
import warnings
import zipfile


def canonical(manifest):
    text = json.dumps(manifest, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.encode() + b"\n"


def case_id(manifest):
    return hashlib.sha256(canonical({**manifest, "case_id": ""})).hexdigest()


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def manifest_of(path):
    return json.loads(members(path)["case.json"])


def pack(path, entries):
    """Write pairs of a name or ZipInfo and its content, whatever they are."""
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "w") as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return path


def edit_manifest(path, change, *, rehash=True):
    content = members(path)
    manifest = json.loads(content["case.json"])
    change(manifest)
    if rehash:
        manifest["case_id"] = case_id(manifest)
    return pack(path, {**content, "case.json": canonical(manifest)}.items())


def assert_follows_version_1(path):
    """Every rule that a reader of version 1 enforces, and the layout that makes bytes repeat."""
    content, manifest = members(path), manifest_of(path)
    listed = [f"files/{entry['path']}" for entry in manifest["files"]]
    fixed = ["case.json", "expected/stdout.bin", "expected/stderr.bin"]
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == fixed + sorted(listed)
        for info in archive.infolist():
            assert (info.date_time, info.extra, info.comment) == ((1980, 1, 1, 0, 0, 0), b"", b"")
            assert (info.compress_type, info.create_system) == (zipfile.ZIP_DEFLATED, 3)
            assert info.external_attr >> 16 in (0o644, 0o755)
            assert "\\" not in info.filename
            assert ".." not in info.filename.split("/")
    assert (manifest["format"], manifest["format_version"]) == ("failarium", 1)
    assert manifest["command"]
    assert all(isinstance(word, str) and word for word in manifest["command"])
    assert manifest["case_id"] == case_id(manifest)
    assert content["case.json"] == canonical(manifest)
    expected = manifest["expected"]
    assert type(expected["exit_code"]) is int
    claims = {f"files/{e['path']}": (e["sha256"], e["size"]) for e in manifest["files"]}
    for stream in ("stdout", "stderr"):
        claims[f"expected/{stream}.bin"] = expected[f"{stream}_sha256"], expected[f"{stream}_size"]
    for name, claim in claims.items():
        assert (hashlib.sha256(content[name]).hexdigest(), len(content[name])) == claim
