import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import failarium as fa
from support import archives
from support.answers import CHAT
from support.specimens import MARKUP, conversation, marked_up, specimen, stock
from support.tools import cli, needs, refused

KEY = "sk-ant-" + "dummy" * 6
STREAMED = fa.Exchange(request=CHAT.request(), response=CHAT.answer(KEY, [], stream=True))
PASSPHRASE = "a dummy passphrase"


@pytest.fixture
def folder(tmp_path):
    return stock(
        tmp_path / "cases",
        a=specimen(name="first", tape=conversation(2, tool="refund")),
        b=specimen(name="second", printed="Rate limit: refund later"),
        c=marked_up(),
    )


def everything(site):
    """All names and bytes in a site."""
    files = sorted(path for path in site.rglob("*") if path.is_file())
    return b"".join(str(path.relative_to(site)).encode() + path.read_bytes() for path in files)


def test_each_case_gets_one_page_and_one_download_named_by_its_id(folder, tmp_path):
    stock(folder, copy=marked_up())

    site = fa.build_site(folder, tmp_path / "site")

    ids = {fa.Archive.read(path).id for path in site.published}
    downloads = list(site.path.glob("specimens/*.failarium"))
    assert {fa.Archive.read(path).id for path in downloads} == ids
    assert {path.stem for path in site.path.glob("specimens/*.html")} == {id[:20] for id in ids}
    assert (len(site.published), len(downloads), site.held) == (4, 3, ())
    assert everything(fa.build_site(folder, tmp_path / "again").path) == everything(site.path)


@pytest.mark.parametrize(
    ("case", "place"),
    [
        (specimen(files={"settings.py": f"key = {KEY!r}"}), "file:settings.py"),
        (specimen(printed=f"using {KEY}"), "stdout"),
        (specimen(tape=conversation(2, result=KEY)), "host:127.0.0.1:9"),
        (specimen(tape=fa.Tape([STREAMED])), "host:127.0.0.1:9"),
        (specimen(faults=[fa.Fault(id="auth", headers={"X-Key": KEY})]), ""),
        (specimen(env={"DATABASE": "postgres://app:hunter2hunter2@db/shop"}), "env:DATABASE"),
    ],
)
def test_a_case_with_a_likely_secret_is_held_back_and_leaves_no_trace(tmp_path, case, place):
    site = fa.build_site(stock(tmp_path / "cases", leaky=case), tmp_path / "site")

    [held] = site.held
    assert (held.path.name, site.published) == ("leaky.failarium", ())
    assert f" in {place}" in held.reason
    assert not re.search("dummydummy|hunter2", held.reason)
    assert not re.search(rb"dummydummy|hunter2|leaky|specimens/", everything(site.path))


def test_a_download_carries_no_secret_that_a_reader_would_pass_over(tmp_path):
    folder = stock(tmp_path / "cases", field=specimen(), trailer=specimen())
    archives.edit_manifest(folder / "field.failarium", lambda manifest: manifest.update(x=KEY))
    with (folder / "trailer.failarium").open("ab") as file:
        file.write(KEY.encode())

    site = fa.build_site(folder, tmp_path / "site")

    assert [held.path.stem for held in site.held] == ["field"]
    assert KEY.encode() not in everything(site.path)


def test_personal_data_holds_a_case_back_until_it_is_allowed_or_redacted(tmp_path):
    case = specimen(printed="mail sent to buyer@shop-mail.net")
    folder = stock(tmp_path / "cases", mail=case)
    [finding] = fa.build_site(folder, tmp_path / "site").held[0].findings

    for allow in ("email", finding.id):
        assert fa.build_site(folder, tmp_path / allow, allow=[allow]).published
    with refused("validation_error", "cannot allow 'emial'"):
        fa.build_site(folder, tmp_path / "typo", allow=["emial"])
    stock(folder, mail=fa.share(case, redact=["all"], prove=False).case)
    assert fa.build_site(folder, tmp_path / "clean").published


def test_a_sealed_case_is_only_a_download_even_with_its_passphrase_at_hand(tmp_path, monkeypatch):
    monkeypatch.setenv("FAILARIUM_PASSPHRASE", PASSPHRASE)
    case = specimen("OSError: merger-plan", name="merger-plan")
    path = fa.Archive.write(case, tmp_path / "cases" / "private.inferno", passphrase=PASSPHRASE)

    site = fa.build_site(path.parent, tmp_path / "site")

    [download] = site.path.glob("specimens/*")
    assert (site.sealed, download.read_bytes()) == ((path,), path.read_bytes())
    assert not re.search(f"merger|{case.id[:12]}".encode(), everything(site.path))


def test_only_an_earlier_site_is_replaced_and_it_keeps_no_withdrawn_case(folder):
    site = fa.build_site(folder, folder / "site").path
    (folder / "a.failarium").unlink()

    with refused("conflict_error", "already holds a site"):
        fa.build_site(folder, site)
    assert len(fa.build_site(folder, site, force=True, recursive=True).published) == 2
    assert len(list(site.glob("specimens/*"))) == 4
    (site / "CNAME").write_text("mine")
    for source, out in [(folder, site), (folder, folder), (site / "specimens", site)]:
        with refused("conflict_error"):
            fa.build_site(source, out, force=True)


@pytest.mark.slow
def test_the_command_says_what_it_held_back_and_why(folder, tmp_path):
    stock(folder, leaky=specimen(printed=KEY))
    (folder / "torn.failarium").write_bytes(b"PK")

    finished = cli("cases", "site", "cases", "--out", "site", cwd=tmp_path)

    first, leaky, torn, advice = finished.stdout.splitlines()
    assert (finished.returncode, first) == (0, "Wrote site/index.html: 3 cases, 2 held back")
    assert re.fullmatch(r"Held back cases/leaky.failarium: key-\w+ \(s\*\*\*\) in stdout", leaky)
    assert "is not a valid case" in torn
    assert "--allow" in advice


@pytest.fixture(params=["file", "sub-path"])
def address(request, folder, tmp_path):
    site = fa.build_site(folder, tmp_path / "www" / "my repo").path
    if request.param == "file":
        yield (site / "index.html").as_uri()
        return
    handler = partial(SimpleHTTPRequestHandler, directory=site.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/my%20repo/"
        server.shutdown()


@pytest.mark.slow
@needs("chromium")
def test_a_visitor_searches_as_the_command_does_and_follows_links(tab, address, folder):
    tab.goto(address)
    assert tab.inner_text("#tally") == "3 cases, 2 failures"
    assert tab.locator("img, #out").count() == 0

    case_id = marked_up().id
    loose = ["tool: refund", " 'rate limit' ", '"keyerror', "tool=refund", "tool=ref", "result:ok"]
    for query in ('"rate LIMIT" keyerror', MARKUP, case_id[:6], case_id[:12], *loose):
        tab.fill("#query", query)
        groups = fa.search_cases(query, folder).groups
        names = tab.locator("#groups li:visible > a:first-child").all_text_contents()
        assert names == [case.name for group in groups for case in group.cases]

    tab.fill("#query", "tool:refund")
    tab.click("a:text('first')")
    assert "KeyError" in tab.inner_text(".failure")
    link = tab.evaluate("document.querySelector('a[download]').href")
    assert link == tab.url.replace(".html", ".failarium")
    tab.go_back()
    assert (tab.input_value("#query"), tab.inner_text("#tally")) == (
        "tool:refund",
        "1 case, 1 failure",
    )
    tab.click("a:text('first')")
    tab.click("a:text('all cases')")
    assert (tab.inner_text("h1"), tab.input_value("#query")) == ("Cases", "tool:refund")
    saved_as = tab.get_attribute("li:visible a[download]", "download")
    assert re.fullmatch(r"first-[0-9a-f]{8}\.failarium", saved_as)
    tab.fill("#query", "tool=ref late")
    assert 'exactly "ref" in tool and "late" in any field, in 3 cases' in tab.inner_text("#tally")
