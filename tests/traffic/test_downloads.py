"""Coded downloads, and connections that leave HTTP/1.1."""

import gzip
import http.client
import zlib

import pytest

import failarium as fa
from support.audit import recorded
from support.origin import capture_script, origin

TABLE = b"tide,height\n" * 500
PACKED = gzip.compress(TABLE, 9, mtime=1234567)
OFFER = {"Connection": "Upgrade", "Upgrade": "h2c"}


def get(url, path="/", headers=()):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    try:
        connection.request("GET", path, headers=dict(headers))
        return connection.getresponse().read()
    finally:
        connection.close()


def downloaded(body, path, headers):
    """The case of one download, and the bytes that its replay gives."""
    headers = {"Content-Encoding": "gzip", **headers}
    with origin(lambda visit: visit.reply(body, headers=headers.items())) as server:
        case = recorded(lambda _: get(server.url, path))
    with fa.playback(case):
        return case, get(server.url, path)


@pytest.mark.parametrize(
    ("body", "path", "headers"),
    [
        (PACKED, "/tides.tar.gz", {}),
        (PACKED, "/tides", {"Content-Type": "application/octet-stream"}),
        (PACKED, "/tides", {"Content-Type": "text/csv"}),
        (PACKED, "/tides", {"Content-Type": "application/json", "x-amz-checksum-crc32": "AAAA"}),
        (PACKED[:40], "/tides", {"Content-Range": f"bytes 0-39/{len(PACKED)}"}),
        (zlib.compress(TABLE), "/tides.zz", {"Content-Encoding": "deflate"}),
    ],
    ids=["name", "type", "unasked", "checksum", "range", "deflate"],
)
def test_a_coded_download_comes_back_byte_for_byte(body, path, headers):
    case, again = downloaded(body, path, headers)

    assert again == body
    assert case.tape.notes == ()


def test_a_download_is_still_searched_for_secrets():
    key, address = b"AKIA" + b"X" * 16, b"ann@mail.shop.io"

    _, again = downloaded(gzip.compress(key), "/keys.gz", {})
    case, _ = downloaded(gzip.compress(address), "/people.gz", {})
    shared = fa.share(case, redact=["email"], prove=False).case

    assert gzip.decompress(again) == b"failarium-secret-aws-key"
    assert shared.tape[0].response.body == b"person1@example.invalid"


@pytest.mark.filterwarnings("ignore:not recorded")
@pytest.mark.parametrize("is_child", [False, True], ids=["in process", "child"])
def test_an_upgrade_is_reported_only_if_it_is_accepted(project, is_child):
    def respond(visit):
        if visit.path == "/declines":
            visit.reply("ok")
        else:
            visit.start(101, OFFER.items())
            visit.close_connection = True

    paths = ["/declines", "/accepts"]
    with origin(respond) as server:
        if is_child:
            source = f"""
                import base64, http.client, urllib.parse
                base = urllib.parse.urlsplit(os.environ["http_proxy"])
                login = base64.b64encode(base.netloc.partition("@")[0].encode())
                for path in {paths}:
                    proxy = http.client.HTTPConnection(base.hostname, base.port)
                    headers = {OFFER} | {{"Proxy-Authorization": b"Basic " + login}}
                    proxy.request("GET", URL + path, headers=headers)
                    proxy.getresponse()
            """
            case = capture_script(project, source, server.url)
        else:
            case = recorded(lambda _: [get(server.url, path, OFFER) for path in paths])

    assert [exchange.response.body for exchange in case.tape] == [b"ok"]
    assert [str(note) for note in case.tape.notes] == [
        f"not recorded: a connection that was upgraded to h2c ({server.url}/accepts)"
    ]
