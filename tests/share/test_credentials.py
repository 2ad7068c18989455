"""Credentials that a case was given by hand, or by an earlier release, do not leave with it."""

import base64
import json

import pytest

import failarium as fa
from failarium.sdk import Frame, Request, Response

pytestmark = pytest.mark.filterwarnings("ignore::failarium.FailariumWarning")

SECRET = "Zq8vLm3K" + "p0Xw7Rt2Yb"
CREDENTIAL_FILES = {
    ".aws/credentials": "[default]\naws_secret_access_key = @@\nregion = eu-west-1\n",
    "home/.pypirc": "[pypi]\r\nusername = ada\r\npassword: @@\r\n",
    ".npmrc": "//registry.example.test/:_authToken=@@\nalways-auth=true\n",
    ".netrc": "machine x\n  login u\n  password @@\n",
    "_netrc": 'machine x login u password "@@"',
    ".pgpass": "# host:port:database:user:password\ndb:5432:*:u:@@\n",
    ".git-credentials": "https://u:@@@localhost\n",
    ".my.cnf": "[client]\npassword='@@'\n",
    ".docker/config.json": '{"auths": {"r": {"auth": "@@"}}}',
    ".kube/config": "users:\n- user:\n    client-key-data: @@\n",
    ".cargo/credentials.toml": '[registry]\ntoken = "@@"\n',
    ".htpasswd": "ada:@@\n",
    ".vault-token": "@@",
}
OTHER_FILES = {
    "copy-of-credentials": "[default]\naws_secret_access_key = @@\n",
    "compose.yaml": "environment:\n  - DB_PASS=@@\n",
    "prod.env": "\ufeffSTRIPE_KEY=@@\r\nSORT_KEY=created_at\r\n",
    "settings.xml": "<server><password>@@</password></server>",
    "appsettings.json": '{"Db": "Server=db;Password=@@;"}',
    "call.sh": "curl -H 'Authorization: Bearer @@' localhost",
    "login.sh": "tool --password @@ --verbose",
    "by_key.py": 'os.environ["EXA_API_KEY"] = "@@"',
    "default.py": 'key = os.getenv("SERPER_API_KEY", "@@")',
    "typed.py": 'db_password: str | None = "@@"',
    "wrapped.py": 'Secret.from_token("@@")',
    "basic.py": 'requests.get(url, auth=("ada", "@@"))',
    ".mcp.json": '{"args": ["--api-key", "@@"]}',
    "deploy.yaml": "env:\n  - name: DB_PASSWORD\n    value: @@\n",
    "web.config": '<add key="ApiKey" value="@@" />',
    "dump.sh": "mysqldump -u root -p@@ shop",
    "db_password.txt": "@@\n",
}


def held_kinds(case, tmp_path):
    (tmp_path / "cases").mkdir(exist_ok=True)
    fa.Archive.write(case, tmp_path / "cases" / "a.failarium", force=True)
    site = fa.build_site(tmp_path / "cases", tmp_path / "site", force=True)
    return {finding.kind for held in site.held for finding in held.findings}


@pytest.mark.parametrize(("path", "layout"), (CREDENTIAL_FILES | OTHER_FILES).items())
def test_a_password_in_a_file_is_held_back_until_it_is_redacted(tmp_path, path, layout):
    case = fa.Case(command=["true"], files={path: layout.replace("@@", SECRET)})

    copy = fa.share(case, redact=["all"], prove=False).case

    assert copy.files[path].decode() == layout.replace("@@", "failarium-secret-password-1")
    assert (held_kinds(case, tmp_path), held_kinds(copy, tmp_path)) == ({"password"}, set())


def test_capture_takes_the_passwords_out_of_credential_files_and_what_was_printed(project):
    files = {
        path: layout.replace("@@", f"{number:02}{SECRET}")
        for number, (path, layout) in enumerate(CREDENTIAL_FILES.items())
    }

    case = fa.capture(["cat", *files], root=project(files), traffic=False)

    assert SECRET.encode() not in b"".join([*case.files.values(), case.expected.stdout])
    assert fa.replay(case).matched


def test_a_variable_that_an_earlier_release_stored_is_held_back(tmp_path):
    case = fa.Case(command=["echo", SECRET], env={"PGPASSWORD": SECRET})

    copy = fa.share(case, env=["*"], redact=["all"], prove=False).case

    assert copy.command[1] == copy.env["PGPASSWORD"] == "failarium-secret-password-1"
    assert (held_kinds(case, tmp_path), held_kinds(copy, tmp_path)) == ({"password"}, set())


def test_a_default_password_is_replaced_only_where_it_is_one():
    files = {".netrc": "machine x login u password postgres", "main.py": "import postgres"}

    copy = fa.share(fa.Case(command=["true"], files=files), redact=["all"], prove=False).case

    assert copy.files[".netrc"] == b"machine x login u password failarium-secret-password"
    assert copy.files["main.py"] == b"import postgres"


@pytest.mark.parametrize("token", ["npm" + "_" + SECRET * 2, "xai" + "-" + (SECRET * 5)[:80]])
def test_the_scanner_finds_tokens_that_nothing_marks(tmp_path, token):
    case = fa.Case(command=["true"], files={"log": f"é sent {token} twice"})

    copy = fa.share(case, redact=["token"], prove=False).case

    assert copy.files["log"].decode() == "é sent failarium-secret-password-1 twice"
    assert (held_kinds(case, tmp_path), held_kinds(copy, tmp_path)) == ({"token"}, set())


BASIC = base64.b64encode(f"u:{SECRET}".encode()).decode()
FORM = [("Content-Type", "application/x-www-form-urlencoded")]


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        ({"headers": [("Authorization", f"Bearer {SECRET}")]}, {}),
        ({"headers": [("Authorization", f"Basic {BASIC}")]}, {}),
        ({"headers": [("X-RapidAPI-Key", SECRET)]}, {}),
        ({"headers": [("Cookie", f"tz=UTC; sid={SECRET}")]}, {}),
        ({"url": f"http://shop.test/?access_token={SECRET}"}, {}),
        ({"headers": FORM, "body": f"user%5Bpassword%5D={SECRET}".encode()}, {}),
        ({}, {"headers": [("Set-Cookie", f"session={SECRET}; Path=/")]}),
        ({}, {"frames": (Frame(json.dumps({"refresh_token": SECRET}).encode()),)}),
    ],
)
def test_a_tape_that_was_built_by_hand_loses_its_credentials_unasked(tmp_path, sent, answer):
    request = Request(**{"url": "http://shop.test/", **sent})
    tape = fa.Tape(
        mode="proxy", exchanges=[fa.Exchange(request=request, response=Response(**answer))]
    )
    case = fa.Case(command=["echo", SECRET], tape=tape)

    shared = fa.share(case, prove=False)

    [exchange] = shared.case.tape
    left = repr([shared.case.command, exchange, exchange.request.body, exchange.response.body])
    assert SECRET not in left
    assert BASIC not in left
    assert ({finding.kind for finding in shared.redacted}, shared.findings) == ({"key"}, ())
    assert "key" in held_kinds(case, tmp_path)
    assert held_kinds(shared.case, tmp_path) == set()


def test_a_redacted_database_url_is_not_taken_for_an_email_address(tmp_path):
    url = "postgres://ada:failarium-secret-DATABASE_URL-password@db.example.com/shop"
    case = fa.Case(command=["echo", url])

    assert fa.share(case, redact=["all"], prove=False).case.command[1] == url
    assert held_kinds(case, tmp_path) == set()
