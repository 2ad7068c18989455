import html
import re
import subprocess
import sys

import pytest

import failarium as fa
from support.experiments import BUGGY, FIXED, comma_case, commit
from support.specimens import MARKUP, conversation, job, marked_up, specimen, stock, total_of
from support.tools import REPOSITORY, needs


def shown(value):
    """The text of a value's view, once its repr is seen to be one short line."""
    assert re.fullmatch(r"<[^\n\x1b]{1,320}>", repr(value))
    view = value._repr_html_()
    assert len(view) < 100_000
    assert "<img" not in view
    body = re.sub("</?mark>", "", view.partition("</style>")[2])
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


@pytest.mark.slow
def test_a_large_case_and_its_parts_have_short_reprs_and_small_views():
    files = {f"{n}.txt": "x" for n in range(2000)}
    case = specimen(
        "OSError: " + "long " * 999, tape=conversation(300), files=files, name="n" * 999
    )

    assert re.search("OSError: long .* Turns 2 to [0-9]+ left out .* All done", shown(case))
    assert "1,950 more files left out" in shown(case)
    assert shown(case.tape).startswith("Tape 300 exchanges")
    assert "Traceback" in shown(case.expected)


def test_captured_text_stays_text_in_a_view():
    case = marked_up()

    for value in (case, case.tape, case.expected):
        assert MARKUP in shown(value)


def test_reductions_show_their_gain_and_what_is_left():
    text = shown(fa.reduce("one two three", lambda text: "two" in text))

    assert re.search(r"13 bytes → 3 bytes in \d+ calls .* Size against calls .* value two$", text)
    assert shown(fa.reduce(b"a\xffb", lambda data: b"\xff" in data)).endswith(r"b'\xff'")
    assert "removed payroll-plan.txt" in shown(fa.minimize(job(), program=total_of))


@pytest.mark.slow
@needs("git")
def test_each_experiment_shows_its_answer(tmp_path):
    case, repo = comma_case(), tmp_path / "repo"
    good, bad = commit(repo, {"main.sh": FIXED}), commit(repo, {"main.sh": BUGGY})
    run = fa.repeat(case, trials=2, out=tmp_path / "runs" / "one")

    assert shown(fa.replay(case)).startswith("Replay matched exit 1")
    assert "seen in 2 of 2 runs" in shown(run)
    assert shown(fa.compare(case, specimen())).startswith("Comparison different")
    assert f"bad {bad[:12]} A change" in shown(fa.bisect(case, repo=repo, good=good, trials=1))
    assert "one repeat" in shown(fa.inventory(tmp_path / "runs"))
    commit(repo, {"main.sh": FIXED})
    assert re.search("not seen .* candidate 0 of", shown(fa.verify_fix(case, root=repo)))


def test_the_other_results_have_views(tmp_path):
    folder = stock(tmp_path / "cases", a=specimen(printed="to buyer@shop-mail.net"))
    stress = fa.stress(specimen(tape=conversation(2)), program=lambda case: None, budget=2)

    assert "1 exit 1: KeyError" in shown(fa.search_cases("", folder))
    assert re.search("^Site .* held .*a.failarium", shown(fa.build_site(folder, tmp_path / "site")))
    assert "stdout sent 22 bytes email-" in shown(
        fa.share(fa.Archive.read(folder / "a.failarium"), prove=False)
    )
    assert "baseline" in shown(stress)
    assert "baseline" in shown(stress.cases[0])


@pytest.mark.slow
def test_a_value_loads_no_template_engine_until_it_is_shown():
    script = """if True:
        import sys, failarium as fa
        repr(fa.Case(command=["x"])), repr(fa.reduce("ab", lambda text: "a" in text))
        print({"jinja2", "IPython"} & set(sys.modules))
    """

    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (finished.stdout, finished.stderr) == ("set()\n", "")


@pytest.mark.slow
@needs("chromium")
def test_a_view_restyles_nothing_around_it(tab):
    around = "<h1>a</h1><p class='card muted'><a href=#>b</a></p><pre>c</pre><table><td>d</table>"
    styles = """[...document.querySelectorAll('html, body, #around *')].map(element => {
        const style = getComputedStyle(element);
        return [...style].filter(name => !/height|block-size|origin/.test(name))
            .map(name => name + style.getPropertyValue(name)).join();
    })"""
    tab.set_content(f"<!doctype html><div id=around>{around}</div>")
    before = tab.evaluate(styles)

    tab.set_content(f"<!doctype html><div id=around>{around}</div>{marked_up()._repr_html_()}")

    assert tab.evaluate(styles) == before
    assert tab.evaluate("getComputedStyle(document.querySelector('.turn')).display") == "grid"


@pytest.mark.slow
def test_the_example_notebook_runs_and_shows_progress(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(REPOSITORY / "examples" / "notebook" / "reducers.ipynb", as_version=4)
    slowly = "import time\nfa.reduce('a b c', lambda t: time.sleep(0.1) or 'b' in t{});"
    notebook.cells += map(nbformat.v4.new_code_cell, map(slowly.format, ["", ", on_step=id"]))
    lines = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, cell_index):
            if message["msg_type"].endswith("display_data") and cell is notebook.cells[-2]:
                lines.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, cell, cell_index)

    Client(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    outputs = [output for output in outputs if "data" in output]
    assert sum("image/png" in output.data for output in outputs) == 1
    assert sum("failarium-view" in output.data.get("text/html", "") for output in outputs) == 3
    assert re.fullmatch(r"\d bytes? after \d+ calls?: .+, \d+ s", lines[0])
    assert (lines[-1], notebook.cells[-1].outputs) == ("", [])
