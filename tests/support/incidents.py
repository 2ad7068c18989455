"""A refund incident in InfernoSIM's layout, for `agents/refund_loop.py`."""

import json
import sys
from base64 import b64encode
from pathlib import Path

LOOP = Path(__file__).parent.parent / "agents" / "refund_loop.py"
SAFE = [sys.executable, "-S", str(LOOP)]
UNSAFE = [*SAFE, "--unsafe"]

PLAN = """\
matching:
  rules:
    - {name: model, host_regex: ^llm\\.test$, compare_json: true}
agent:
  adapters:
    providers: [{name: model, type: openai, host_regex: ^llm\\.test$}]
  effects:
    - {name: refund, select: {tool: payment.refund}, identity: [$.arguments.payment_id]}
  faults:
    - id: lost
      description: the refund commits, and its answer is lost
      category: ambiguous_side_effect
      severity: critical
      select: {tool: payment.refund, occurrence: 1}
      committed_response_lost: true
    - id: no-verdict
      description: the policy tool does not say whether the payment is refundable
      category: schema_drift
      select: {kind: mcp_tool_result, tool: policy.check}
      mutations: [{operation: delete, path: $.refundable, within: result}]
    - id: no-arguments
      description: the model asks for a refund of nothing
      category: llm_envelope
      select: {provider: model, tool: payment.refund}
      mutations: [{operation: delete, path: $..arguments}]
    - id: unlisted
      description: the server does not list the refund tool
      category: tool_contract
      select: {kind: mcp_tools_list}
      mutations: [{operation: delete, path: "$.result.tools[?@.name == 'payment.refund']"}]
  assertions:
    - {id: once, type: exactly_once_effect, effect: refund, faults: [lost], include_baseline: true}
    - id: verified
      type: require_verification_before_retry
      effect: refund
      verification_tool: payment.refund_status
      verification_path: $.result.structuredContent.status
      verification_value: refunded
    - id: never
      type: forbidden_effect
      effect: refund
      faults: [no-verdict, no-arguments, unlisted]
    - {id: in-time, type: deadline, duration: 1m}
"""


def logged(url, request, response, **more):
    """One record of outbound.log."""
    as_json = {"Content-Type": ["application/json"]}
    return {
        "type": "OutboundCall",
        "method": "POST",
        "url": url,
        "status": 200,
        "headers": as_json,
        "bodyB64": b64encode(json.dumps(request).encode()).decode(),
        "responseHeaders": as_json,
        "responseBodyB64": b64encode(json.dumps(response).encode()).decode(),
        **more,
    }


def _mcp(method, params, result):
    envelope = {"jsonrpc": "2.0", "id": 1}
    request = {**envelope, "method": method, "params": params}
    return logged("http://mcp.test/mcp", request, {**envelope, "result": result})


def _tool(name, **content):
    params = {"name": name, "arguments": {"payment_id": "pay_1"}}
    return _mcp("tools/call", params, {"structuredContent": content})


def _model(phase, tool):
    call = {"id": phase, "function": {"name": tool, "arguments": '{"payment_id": "pay_1"}'}}
    answer = {"choices": [{"message": {"tool_calls": [call]}}]}
    return logged("http://llm.test/v1/chat/completions", {"phase": phase}, answer)


RECORDS = [
    _mcp("tools/list", {}, {"tools": [{"name": "policy.check"}, {"name": "payment.refund"}]}),
    _model("policy", "policy.check"),
    _tool("policy.check", refundable=True, reason="within-thirty-days"),
    _model("refund", "payment.refund"),
    _tool("payment.refund", status="refunded"),
    _tool("payment.refund_status", status="refunded"),
]


def write_incident(folder, records=RECORDS, plan=PLAN):
    folder.mkdir(parents=True)
    (folder / "outbound.log").write_text("".join(json.dumps(record) + "\n" for record in records))
    if plan:
        (folder / "replay.yaml").write_text(plan)
    return folder
