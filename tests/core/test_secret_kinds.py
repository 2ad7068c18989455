"""Secrets are withheld wherever they are kept and however they are written, and nothing breaks."""

import base64
import bz2
import gzip
import html
import io
import json
import lzma
import pickle
import sqlite3
import struct
import tarfile
import zipfile
import zlib
from urllib.parse import quote, quote_plus, unquote_plus

import pytest

import failarium as fa

pytestmark = pytest.mark.filterwarnings("ignore::failarium.FailariumWarning")

SECRET = "Zq8vLm3K" + "p0Xw7Rt2Yb"
ODD = "Zq8v/Lm3K+p0 <é>&\"x'😀=7Rt2Yb"
PLACEHOLDER = "failarium-secret-MINE"


@pytest.fixture
def capture(project, monkeypatch):
    def capture(files=(), env=(), command=("true",), **options):
        for name, value in dict(env).items():
            monkeypatch.setenv(name, value)
        root = project(dict(files))
        return fa.capture(command, root=root, env=list(env), traffic=False, **options)

    return capture


def warnings_of(case):
    return "\n".join(note.message for note in case.notes if note.kind == "warning")


def test_a_variable_is_a_secret_by_its_name_or_by_its_name_and_value(capture):
    sure = "PGPASSWORD NGROK_AUTHTOKEN DB_PASS MYSQL_PWD SSHPASS SMTP_PW dbPassword MY_APIKEY"
    doubtful = "STRIPE_KEY REDISCLI_AUTH GITHUB_PAT SECRET_KEY_BASE API_KEY_2 TOKEN_PROD"
    secrets = dict.fromkeys(sure.split(), "hunter2x") | dict.fromkeys(doubtful.split(), SECRET)
    ordinary = {
        "FIRST_PASS": "1",
        "BYPASS": "proxy",
        "USE_AUTH": "true",
        "SORT_KEY": "created_at",
        "LOOKUP_KEY": "user_preferences",
        "CACHE_KEY": "9f86d081884c7d65",
        "TOKEN_URL": "https://login.test/9f86d081884c7d65/token",
        "MAX_TOKENS": "4096",
    }

    case = capture(env=secrets | ordinary)

    assert (set(case.secrets), case.env) == (secrets.keys(), ordinary)


@pytest.mark.parametrize(
    "layout",
    [
        "Server=db;User Id=u;Password={};",
        "Pwd={};Server=db",
        "Driver={{x}};UID=u;PWD={{{}}}",
        "AccountName=a;AccountKey={};EndpointSuffix=x",
        "host=db user=u password={} dbname=d",
        "jdbc:mysql://db/d?user=u&password={}&ssl=true",
        "postgres://u:{}@db/d",
        "redis://:{}@cache:6379/0",
    ],
)
def test_a_connection_string_loses_only_its_password(capture, layout):
    case = capture(env={"DB": layout.format(SECRET)}, command=["printenv", "DB"])

    assert case.env["DB"] == layout.format("failarium-secret-DB-password")
    assert case.expected.stdout.decode() == case.env["DB"] + "\n"
    assert "a password in DB was removed" in warnings_of(case)


def every(escape):
    return lambda text: "".join(map(escape, text))


ESCAPINGS = {
    "JSON": lambda text: json.dumps(text)[1:-1],
    "PHP's JSON": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "Go's JSON": lambda text: (
        json.dumps(text)[1:-1].replace("<", "\\u003c").replace("&", "\\u0026")
    ),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "all of JSON": every(
        lambda c: "\\u" + c.encode("utf-16-be").hex("-", 2).upper().replace("-", "\\u")
    ),
    "Python's bytes": lambda text: repr(text.encode())[2:-1],
    "a form": quote_plus,
    "a URL in a URL": lambda text: quote(quote(text, safe="")),
    "all of a URL, in lower case": every(lambda c: "%" + c.encode().hex("%")),
    "HTML": html.escape,
    "HTML by name": lambda text: html.escape(text).replace("é", "&eacute;").replace("/", "&sol;"),
    "HTML by number": every(lambda c: f"&#{ord(c)};"),
}


def test_a_secret_is_found_in_every_escaping(capture):
    files = {name: f"({escape(ODD)})" for name, escape in ESCAPINGS.items()}

    case = capture(files, {"MINE": ODD}, secrets=["MINE"])

    assert dict(case.files) == dict.fromkeys(files, f"({PLACEHOLDER})".encode())


@pytest.mark.parametrize("before", ["", "u", "u:"])
def test_a_secret_is_found_in_base64_that_is_escaped_or_cut_into_lines(capture, before):
    data = f"{'.' * 45}{before}{ODD} and so on".encode()
    files = {
        "lines": base64.encodebytes(data),
        "url": quote(base64.b64encode(data), safe=""),
        "hex": data.hex().upper(),
    }

    case = capture(files, {"MINE": ODD}, secrets=["MINE"])

    for decoded in (
        base64.b64decode(case.files["lines"]),
        base64.b64decode(unquote_plus(case.files["url"].decode())),
        bytes.fromhex(case.files["hex"].decode()),
    ):
        assert b"ailarium-secret-MIN" in decoded
        assert decoded.endswith(b" and so on")


@pytest.mark.parametrize("kind", ["PGP PRIVATE KEY BLOCK", "RSA PRIVATE KEY"])
def test_a_private_key_with_header_lines_is_withheld(capture, kind):
    lines = [f"-----BEGIN {kind}-----", "Comment: a, b", "", *[SECRET * 3] * 200, "=ab12"]
    key = "\r\n".join([*lines, f"-----END {kind}-----"])

    case = capture({"key": key, "key.json": json.dumps(key)})

    assert case.files["key"] == case.files["key.json"][1:-1] == b"failarium-secret-private-key"
    assert "a program that loads it may not replay" in warnings_of(case)


@pytest.mark.parametrize("word", ["password", "postgres", "connect"])
def test_a_password_that_is_an_ordinary_word_is_not_cut_out_of_the_program(capture, word):
    source = "connect() { echo postgresql password; }\nconnect; echo connected"

    case = capture({"main.sh": source}, {"DB_PASSWORD": word}, ["sh", "main.sh"])

    assert (case.files["main.sh"].decode(), case.secrets) == (source, ("DB_PASSWORD",))
    assert "DB_PASSWORD is an ordinary word" in warnings_of(case)
    assert fa.replay(case).matched


def test_a_word_that_stands_only_as_a_password_is_withheld(capture):
    case = capture({"main.py": 'login("swordfish")'}, {"DB_PASSWORD": "swordfish"})

    assert case.files["main.py"] == b'login("failarium-secret-DB_PASSWORD")'


def database(text):
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t as select ? as value, 'after' as next", [text])
    data = connection.serialize()
    connection.close()
    return data


def read_database(data):
    connection = sqlite3.connect(":memory:")
    connection.deserialize(data)
    assert connection.execute("pragma integrity_check").fetchall() == [("ok",)]
    value, after = connection.execute("select * from t").fetchone()
    connection.close()
    assert after == "after"
    return value


def zipped(text, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("other", "left alone", zipfile.ZIP_DEFLATED)
        archive.writestr("value", text, method)
    return file.getvalue()


def tarred(text):
    member = tarfile.TarInfo("value")
    member.size = len(text)
    return member.tobuf() + text.encode().ljust(2048, b"\0")


def read_tar(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return archive.extractfile("value").read().decode()


def png(text):
    chunk = b"tEXt" + text.encode()
    return (
        b"\x89PNG\r\n\x1a\n" + struct.pack(">I", len(text)) + chunk + zlib.crc32(chunk).to_bytes(4)
    )


def read_png(data):
    assert data == png(data[16:-4].decode())
    return data[16:-4].decode()


CONTAINERS = {
    "sqlite": (database, read_database),
    "pickle": (pickle.dumps, pickle.loads),
    "zip": (zipped, lambda data: zipfile.ZipFile(io.BytesIO(data)).read("value").decode()),
    "tar": (tarred, read_tar),
    "png": (png, read_png),
}


@pytest.mark.parametrize(
    ("value", "stand_in"), [(SECRET, PLACEHOLDER[3:]), (SECRET * 2, PLACEHOLDER + "-" * 15)]
)
def test_binary_files_keep_their_length_and_stay_valid(capture, value, stand_in):
    files = {name: write(value) for name, (write, _) in CONTAINERS.items()}

    case = capture(files, {"MINE": value}, secrets=["MINE"])
    shared = fa.share(fa.Case(command=["true"], files=files), redact_text=[value], prove=False)

    for name, (_, read) in CONTAINERS.items():
        assert len(case.files[name]) == len(shared.case.files[name]) == len(files[name])
        assert read(case.files[name]) == stand_in
        assert "secret-text-1" in read(shared.case.files[name])
        assert f"a secret in {name}, which is not text" in warnings_of(case)


def test_a_secret_in_a_compressed_file_is_pointed_out(capture):
    text = f"password={SECRET}\n" * 9
    files = {kind.__name__: kind.compress(text.encode()) for kind in (gzip, bz2, lzma)}
    files["zip"] = zipped(text, zipfile.ZIP_DEFLATED)
    broken = {f"broken-{name}": data[:12] + bytes(30) for name, data in files.items()}

    case = capture(files | broken, {"MINE": SECRET}, secrets=["MINE"])
    items = fa.share(case, redact=["all"], prove=False).items

    assert dict(case.files) == files | broken
    assert all(f"{name} is stored with a secret (MINE)" in warnings_of(case) for name in files)
    assert {item.name for item in items if item.kind == "file" and item.findings} == files.keys()
