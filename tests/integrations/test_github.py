"""Under GitHub Actions a failure is on the run's page, and a case's text gives no orders."""

import json
import os
import sys
from urllib.parse import unquote

import attrs
import pytest

import failarium as fa
from support.incidents import LOOP, write_incident
from support.tools import cli

ORDERS = (
    "::error::forged\n \u00a0::add-mask::x\r::stop-commands::t\n\u200b:\u200b:notice::y\n"
    "see ##[error]forged, ###[group]\n```\n# heading <img src=x> 100%0A\n````\n"
)


class Job:
    def __init__(self, folder):
        self.folder, self.summary = folder, folder / "summary.md"
        self.env = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_WORKSPACE": str(folder),
            "GITHUB_STEP_SUMMARY": str(self.summary),
        }

    def step(self, *arguments, status):
        """Run the CLI. Gives the process, and each line of its log that the runner would obey."""
        finished = cli(*arguments, cwd=self.folder, env=os.environ | self.env)
        assert finished.returncode == status, finished.stdout + finished.stderr
        lines = (finished.stdout + finished.stderr).replace("\u200b", "").splitlines()
        assert not [line for line in lines if "##[" in line]
        return finished, [line for line in lines if line.lstrip().startswith("::")]

    def case(self, printed, *, captured="", name="bug.failarium", **fields):
        command = [sys.executable, "-c", f"print({printed!r}, end='')"]
        case = fa.Case(command=command, expected=fa.Outcome(exit_code=0, stdout=captured))
        fa.Archive.write(attrs.evolve(case, **fields), self.folder / name)
        return name


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.slow
def test_a_mismatch_is_one_annotation_on_the_case_and_a_section_of_the_summary(job):
    name = job.case("after\n", captured="before\n", name="a,b:c.failarium")
    job.summary.write_text("From an earlier command")

    _, [annotation] = job.step("replay", name, status=3)

    _, head, message = annotation.split("::", 2)
    assert head == "error title=failarium replay failed,file=a%2Cb%3Ac.failarium"
    assert unquote(message).startswith("Did not match")
    assert "-before\n+after" in unquote(message)
    assert job.summary.read_text() == (
        "From an earlier command\n### ` failarium replay failed (a,b:c.failarium) `\n\n"
        f"```text\n{unquote(message)}\n```\n"
    )


@pytest.mark.slow
def test_a_success_adds_nothing(job):
    _, obeyed = job.step("replay", job.case("same", captured="same"), status=0)

    assert not obeyed
    assert not job.summary.exists()


def test_outside_actions_nothing_is_added_or_escaped(job):
    job.env["GITHUB_ACTIONS"] = "false"

    finished = cli("replay", job.case("##[x]"), cwd=job.folder, env=os.environ | job.env)

    assert "+##[x]" in finished.stdout
    assert not finished.stderr
    assert not job.summary.exists()


@pytest.mark.slow
def test_json_stays_one_envelope_with_its_text_unchanged(job):
    finished, [annotation] = job.step("--json", "replay", job.case(ORDERS), status=3)

    assert json.loads(finished.stdout)["data"]["actual"]["stdout_preview"] == ORDERS.replace(
        "\r", "\n"
    )
    assert finished.stderr.count("\n") == 1
    assert "Did not match" in annotation


@pytest.mark.slow
def test_a_case_cannot_give_orders_or_leave_its_block_in_the_summary(job):
    name = job.case(ORDERS + "new", captured=ORDERS, description=ORDERS)

    assert job.step("inspect", name, status=0)[1] == []
    _, [annotation] = job.step("replay", name, status=3)

    assert "100%250A" in annotation
    _, opening, *inside, closing = filter(None, job.summary.read_text().splitlines())
    assert (opening, closing) == ("`````text", "`````")
    assert " # heading <img src=x> 100%0A" in inside


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["replay", "gone\n::warning::x"], ["verify", "a", ORDERS]])
def test_an_error_is_annotated_and_its_arguments_stay_text(job, arguments):
    _, [annotation] = job.step(*arguments, status=2)

    assert annotation.startswith(f"::error title=failarium {arguments[0]} could not run::")
    assert "could not run" in job.summary.read_text()


@pytest.mark.slow
def test_a_fix_that_fixes_nothing_is_annotated(job, project):
    root = project({"task.py": "raise KeyError('total')"})
    case = fa.capture([sys.executable, "task.py"], root=root)
    fa.Archive.write(case, job.folder / "bug.failarium")
    (root / "task.py").write_text("raise KeyError('total')  # fixed?")
    few = ["--trials", "2", "--baseline-trials", "2", "--no-save"]

    _, [annotation] = job.step("verify-fix", "bug.failarium", "--root", root, *few, status=3)

    assert annotation.startswith("::error title=failarium verify-fix failed,file=bug.failarium::")
    assert "Still fails" in job.summary.read_text()


@pytest.mark.slow
def test_a_failed_stress_gate_names_the_cases_that_failed(job):
    (job.folder / "loop.py").write_text(LOOP.read_text())
    write_incident(job.folder / "incident")
    loop = ["python", "loop.py", "--unsafe"]

    _, [annotation] = job.step("stress", "incident", "--only", "lost", "--", *loop, status=3)

    assert annotation.startswith("::error title=failarium stress failed,file=loop.py::Failed: 0 of")
    assert "\nFAIL  lost\n" in job.summary.read_text()


@pytest.mark.slow
def test_a_summary_that_is_full_or_unwritable_does_not_change_the_result(job):
    name = job.case("x" * 50_000)
    job.summary.write_bytes(full := b"." * ((1 << 20) - 10))

    _, [annotation] = job.step("replay", name, status=3)
    job.env["GITHUB_STEP_SUMMARY"] = str(job.folder)

    assert len(unquote(annotation.split("::", 2)[2])) < 4096
    assert job.summary.read_bytes() == full
    assert job.step("replay", name, status=3)[1] == [annotation]
