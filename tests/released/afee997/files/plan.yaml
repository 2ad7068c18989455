# A stress plan: `failarium stress CASE --plan THIS_FILE`. Check `effects` first: they say which
# calls change the world. Then keep the faults that matter, and assert what each must lead to.
agent:
  version: 1
  enabled: true
  effects:
  - name: refund
    select: {tool: refund}
    identity: [$.arguments.payment_id]
  faults:
  - id: lost
    description: the refund commits, and its answer is lost
    category: ambiguous_side_effect
    select: {kind: mcp_tool_result, tool: refund, occurrence: 1}
    committed_response_lost: true
  assertions:
  - {id: once, type: exactly_once_effect, effect: refund, include_baseline: true}
