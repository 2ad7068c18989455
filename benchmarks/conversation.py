"""Runs needed to shrink 60 turns with one bad tool result: python benchmarks/conversation.py"""

import contextlib
import itertools
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import failarium as fa
from support.answers import PROTOCOLS
from support.audit import audit, lookup_order, mcp_server, mcp_tool, recorded, script
from support.provider import serve


def measure(protocol, stream, over_mcp):
    def program(_):
        tool = mcp_tool(url, "lookup_order") if over_mcp else contextlib.nullcontext(lookup_order)
        with tool as lookup:
            return audit(protocol, provider.url, stream=stream, lookup=lookup)

    with serve(script(60)) as provider, mcp_server(lookup_order) as url:
        case = recorded(program)
    small = fa.minimize(case, program=program, effort="quick")
    assert fa.replay(small.case, program=program).matched
    return f"{len(case.tape):3} to {len(small.case.tape)} exchanges in {small.calls} runs"


for over_mcp, protocol, stream in itertools.product((False, True), PROTOCOLS, (False, True)):
    labels = "MCP" if over_mcp else "in process", type(protocol.adapter).__name__
    how = "streamed" if stream else "whole"
    print(f"{labels[0]:11}{labels[1]:18}{how:9}{measure(protocol, stream, over_mcp)}", flush=True)
