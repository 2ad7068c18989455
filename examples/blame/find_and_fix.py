"""Find the sentence behind a wrong answer, and verify the prompt without it.

OPENAI_BASE_URL names the model's server.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import failarium as fa

AGENT = Path(__file__).parent / "agent"

case = fa.capture(["python", "agent.py"], root=AGENT, predicate=fa.stdout_contains("MAPLE42"))
print("The model says:", case.expected.stdout.decode().strip())

found = fa.blame(case, live=150)
if not found.causes:
    sys.exit(found.reason)
cause = found.causes[0]
print(f"To blame, after {found.live_calls} calls: {cause.text}")
print(f"It fails in {cause.with_it} with that, and in {cause.without} without.")

with tempfile.TemporaryDirectory() as fixed:
    shutil.copytree(AGENT, fixed, dirs_exist_ok=True)
    prompt = Path(fixed, "prompt.txt")
    prompt.write_text(prompt.read_text().replace(cause.text + "\n", ""))
    verified = fa.verify_fix(
        case, root=fixed, allow_change={"prompt": "the fix"}, trials=10, live=50
    )
print("Without it, the failure is:", verified.status)
sys.exit(verified.status != "not_seen")
