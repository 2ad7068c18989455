import sys

from failarium_stale import Backdate

import failarium as fa
from failarium import sdk
from failarium.testing import check_fault_action

REQUEST = sdk.Request(method="GET", url="http://rates.test/eur")
RESPONSE = sdk.Response(
    frames=(sdk.Frame(b'{"quote": {"at": "2026-03-01T09:00:00Z", "usd": 1.1}}'),)
)
PROGRAM = "from urllib.request import urlopen; print(urlopen('http://rates.test/eur').read())"


def test_it_keeps_the_contract():
    check_fault_action(Backdate(), [(REQUEST, RESPONSE)])


def test_a_program_gets_the_older_date():
    tape = fa.Tape([fa.Exchange(request=REQUEST, response=RESPONSE)])
    stale = fa.Fault(id="stale", category="stale_data", mutations=[Backdate(days=1)])
    case = fa.Case(command=[sys.executable, "-c", PROGRAM], tape=tape, faults=[stale])

    assert b'"at":"2026-02-28T09:00:00Z"' in fa.replay(case).outcome.stdout
