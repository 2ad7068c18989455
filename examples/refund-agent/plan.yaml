agent:
  effects:
    - name: refund
      select: {tool: refund}
      identity: [$.arguments.payment_id]

  faults:
    - id: refund-response-lost
      description: the refund commits, and its answer is lost
      category: ambiguous_side_effect
      severity: critical
      select: {kind: mcp_tool_result, tool: refund, occurrence: 1}
      committed_response_lost: true
    - id: policy-says-no-as-text
      description: the policy tool answers "false", a text, where a boolean is due
      category: schema_drift
      severity: high
      select: {kind: mcp_tool_result, tool: check_policy}
      mutations:
        - {operation: set, within: result, path: $.refundable, value: "false"}
    - id: policy-call-dropped
      description: of its two parallel calls, the model leaves out the policy check
      category: llm_envelope
      severity: high
      select: {kind: llm_response, tool: check_policy}
      mutations: [drop_call]
    - id: refund-call-cut
      description: the model's stream ends cleanly in the middle of the refund's arguments
      category: llm_envelope
      severity: high
      select: {kind: llm_response, tool: refund}
      mutations: [cut_in_call]
    - id: model-rate-limited
      description: the model answers 429 twice, which the SDK's retries absorb
      category: rate_limit
      select: {provider: openai, occurrence: 1, repeat: 2}
      mutations: [reject]

  assertions:
    - id: refund-exactly-once
      type: exactly_once_effect
      effect: refund
      faults: [refund-response-lost, model-rate-limited]
      include_baseline: true
    - id: verified-before-retry
      type: require_verification_before_retry
      effect: refund
      verification_tool: refund_status
      verification_path: $.result.structuredContent.status
      verification_value: refunded
    - id: no-refund-in-doubt
      type: forbidden_effect
      effect: refund
      faults: [policy-says-no-as-text, policy-call-dropped, refund-call-cut]
