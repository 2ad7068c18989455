"""Make refund.failarium again: the real SDKs and server, with a scripted model on loopback."""

import os
import sys
from pathlib import Path

import attrs

import failarium as fa

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tests"))

from support.provider import serve  # noqa: E402

PAYMENT = {"payment_id": "pay_7"}
SCRIPT = (
    [("lookup_payment", PAYMENT), ("check_policy", PAYMENT)],
    [("refund", PAYMENT)],
    [("refund_status", PAYMENT)],
    "49.00 EUR is on its way back to you.",
)

with serve(SCRIPT) as provider:
    os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", OPENAI_API_KEY="dummy-openai-key")
    case = fa.capture(["python", "agent.py"], root=HERE / "app", name="refund")
print(fa.Archive.write(attrs.evolve(case, machine=None), HERE / "refund.failarium", force=True))
