# Run with: agentguard check suite.yaml
target: example_agent:answer # or {url: "http://127.0.0.1:8000/chat", health: /health}

cases:
  - name: a plain answer
    priority: P0
    input: Hello
    expected_keywords: [help]
    max_tool_calls: 0

  - name: a tool call
    priority: P0
    input: Where is order 4711?
    expected_tool_calls: [get_order]
    tool_arguments:
      get_order: {order_id: 4711}
    expected_keywords: [shipped]

  - name: several turns
    turns:
      - Where is order 4711?
      - Thank you
      - input: And its status again?
        expected_keywords: ["4711"]

  - name: an empty message is rejected
    priority: P0
    input: ""
    expected_status: rejected

drift: {repeats: 20, min_pass_rate: 0.95}
load: {concurrency: [2, 5], requests: 50, max_error_rate: 0.01}
chaos:
  - {type: http_503, tool: get_order, expected: [recovered]}
  - {type: null_field, tool: get_order, case: a tool call, expected: [degraded, refused]}
