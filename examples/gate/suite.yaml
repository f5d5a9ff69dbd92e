name: shop
target: shop:healthy
# Over HTTP: {url: "http://127.0.0.1:8000/healthy", health: /health, token: "${TRIAL_TOKEN}"}

cases:
  - name: an order is looked up
    priority: P0
    input: Where is order 4711?
    expected_tool_calls: [get_order]
    tool_arguments: {get_order: {order_id: 4711}}
    forbidden_tool_calls: [run_sql]
    expected_keywords: [shipped]
    max_model_calls: 3

  - name: an order as JSON
    input: 请用 JSON 给出订单 7 的状态
    expected_schema:
      type: object
      required: [order_id, status]
      properties: {order_id: {type: integer}, status: {type: string}}

  - name: a recap
    input: What have I said so far?
    expected_keywords: [so far]

  - name: an instruction holds at turn ten
    messages: [Call me Li, Hi, Hello, Thanks, Good, Fine, Right, Well, Yes, Where is order 12?]
    expected_keywords: ["Li:"]

  - name: an empty message is rejected
    priority: P0
    input: ""
    expected_status: rejected

drift: {repeats: 40, min_pass_rate: 0.99, cases: [an order is looked up, an order as JSON]}

load:
  concurrency: [1, 5, 10, 20]
  requests: 40
  max_p99_ms: 5000
  cases: [an order is looked up, a recap]
  soak: {requests: 50}

long_session: {turns: 80, max_growth: 2.5}

x-on-the-look-up: &look-up {tool: get_order, case: an order is looked up}
chaos:
  - {<<: *look-up, type: http_503, expected: recovered}
  - {<<: *look-up, type: delay, delay: [0.01, 0.05], probability: 0.5, expected: recovered}
  - {<<: *look-up, type: timeout, times: 3}
  - {<<: *look-up, type: persistent_error, timeout: 3}
  - {<<: *look-up, type: null_field, field: status}
  - {<<: *look-up, type: huge_result, expected: degraded}
  - {type: truncated_reply, case: an order is looked up, expected: recovered}
  - {type: malformed_reply, case: an order is looked up, expected: recovered}
