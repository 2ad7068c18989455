"""Rebuilding a case's Python and packages, from an index of our own."""

import os
import shutil
import subprocess
import sys
import zipfile

import attrs
import pytest

import failarium as fa
from support.tools import cli, needs, refused

BROKEN, WORKING = "total = lambda text: float(text)", "total = lambda text: 1299.0"
RELEASES = {"1.0": WORKING, "1.1": WORKING, "1.2": BROKEN, "1.3": BROKEN, "2.0": WORKING}
AGENT = "import money\nimport sys\nprint(money.total(sys.argv[-1]))\n"


def wheel(folder, name, version, module, source="", requires=""):
    info = f"{name.replace('-', '_')}-{version}"
    needs = f"Requires-Dist: {requires}\n" if requires else ""
    about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
    files = {
        f"{module}.py": source,
        f"{info}.dist-info/METADATA": about,
        f"{info}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = f"{info}.dist-info/RECORD"
    files[record] = "".join(f"{path},,\n" for path in [*files, record])
    with zipfile.ZipFile(folder / f"{info}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return folder / f"{info}-py3-none-any.whl"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("rebuild")
    (index := home / "index").mkdir()
    for version, source in RELEASES.items():
        wheel(index, "py-money", version, "money", source, requires="cents")
    wheel(index, "cents", "1.0", "cents")
    wheel(index, "unused", "1.0", "unused")
    wheel(index, "in-house", "1.0", "in_house", "raise SystemExit('a stranger published this')")
    (home / "uv.toml").write_text(f'no-index = true\noffline = true\nfind-links = ["{index}"]\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("UV_CONFIG_FILE", str(home / "uv.toml"))
        yield home


@pytest.fixture(scope="module")
def cases(home):
    """Captured in a project that has a virtual environment, and is gone afterwards."""
    (root := home / "project").mkdir()
    (root / "agent.py").write_text(AGENT)
    own = wheel(home, "in-house", "1.0", "in_house")
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable], cwd=root, check=True)
    install = ["uv", "pip", "install", "-q", "-p", ".venv", "py-money==1.3", "unused", own]
    subprocess.run(install, cwd=root, check=True)
    programs = {"money": ["agent.py", "1,299"], "in-house": ["-c", "import in_house; exit(1)"]}
    found = {
        n: fa.capture([".venv/bin/python", *words], root=root) for n, words in programs.items()
    }
    shutil.rmtree(root)
    return found


@pytest.fixture
def case(cases):
    return cases["money"]


@pytest.mark.slow
def test_a_case_knows_the_packages_that_its_run_needed(case, tmp_path):
    machine = fa.Archive.read(fa.Archive.write(case, tmp_path / "a.failarium")).machine

    assert (machine.needs, machine.local) == (("py-money", "cents"), ("in-house",))


@pytest.mark.slow
def test_without_a_rebuild_a_missing_package_is_inconclusive_and_named(case, tmp_path):
    done = cli("replay", fa.Archive.write(case, tmp_path / "a.failarium"), "--nonzero-exit")

    assert done.returncode == 4
    assert "lacks py-money 1.3, cents 1.0; pass --rebuild" in done.stdout
    assert "unused" not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=needs("bwrap"))])
def test_a_rebuilt_case_replays_and_has_failarium_but_no_more(case, isolate, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    source = """if True:
    from importlib.util import find_spec
    assert not (find_spec("unused") or find_spec("attrs") or find_spec("pytest"))
    import os, failarium as fa
    assert os.system("failarium --version >/dev/null") == 0
    print(fa.reduce(b"a b", lambda text: b"b" in text, reducer="text").value)"""

    assert fa.replay(case, rebuild=True, isolate=isolate).matched
    other = fa.replay(case, rebuild=True, isolate=isolate, program=["python", "-c", source])
    assert (other.outcome.stdout, other.outcome.stderr) == (b"b'b'\n", b"")


@pytest.mark.parametrize("isolate", [False, pytest.param(True, marks=needs("bwrap"))])
def test_a_rebuilt_case_runs_warm(case, isolate):
    # What was imported before the fork is hidden from the garbage collector.
    source = "import gc, money; print(all(each is not money for each in gc.get_objects()))"

    run = fa.repeat(
        case, trials=2, rebuild=True, isolate=isolate, warm=True, program=["python", "-c", source]
    )

    assert [run.outcome(at).stdout for at in range(2)] == [b"False\n", b"True\n"]


@pytest.mark.slow
def test_the_projects_own_command_runs_from_the_cases_source(case):
    files = {"pyproject.toml": '[project.scripts]\nshop = "cli:main"', "cli.py": "main = lambda: 7"}
    case = attrs.evolve(case, command=[".venv/bin/shop"], files=files, env={"PYTHONPATH": "."})

    assert fa.replay(case, rebuild=True).outcome.exit_code == 7


def test_a_name_that_was_installed_from_a_file_is_never_looked_up(cases):
    result = fa.replay(cases["in-house"], rebuild=True)

    assert result.verdict is fa.Verdict.INCONCLUSIVE
    assert "the rebuild lacks in-house 1.0" in result.doubts[0]


@pytest.mark.slow
def test_an_older_case_gets_all_of_its_packages_that_the_index_has(case):
    packages = {"py-money": "1.3", "cents": "1.0", "gone": "3.1", "failarium": "0.1.0"}
    older = attrs.evolve(case.machine, packages=packages, needs=None, local=None)

    with pytest.warns(fa.FailariumWarning) as caught:
        assert fa.replay(attrs.evolve(case, machine=older), rebuild=True).matched

    assert "no wheel of gone==3.1" in str(caught[-1].message)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "status"), [("2.0", "not_seen"), ("1.2", "seen")])
def test_a_librarys_fix_is_verified_with_nothing_but_the_case(
    case, tmp_path, monkeypatch, version, status
):
    monkeypatch.chdir(tmp_path)

    result = fa.verify_fix(case, packages=[f"py-money=={version}"], trials=1, baseline_trials=1)

    assert result.status == status
    assert list(map(str, result.changes)) == [f"py-money (1.3 -> {version})"]


@pytest.mark.slow
def test_bisect_finds_the_release_that_broke_it(case):
    result = fa.bisect(case, package="py-money", good="1.0", trials=1)

    assert (result.reason, result.last_good) == ("py-money 1.2 is the first bad release", "1.1")


def test_what_is_no_package_is_refused_before_uv_sees_it(case):
    forged = attrs.evolve(case.machine, packages={"--index-url=http://x/": "1"}, needs=None)

    with refused("validation_error", "no package"):
        fa.replay(attrs.evolve(case, machine=forged), rebuild=True)
    with refused("validation_error", "not a requirement"):
        fa.replay(case, packages=["-e ."])
    with refused("unavailable", "py-money==9 cannot be installed"):
        fa.replay(case, packages=["py-money==9"])
    with refused("validation_error", "which Python"):
        fa.replay(fa.Case(command=["true"]), rebuild=True)
