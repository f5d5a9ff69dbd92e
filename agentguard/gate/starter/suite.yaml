# Run with: agentguard check suite.yaml
target: example_agent:answer # or {url: "http://127.0.0.1:8000/chat", health: /health}

grounding: fail # a false claim or an invented value fails its case
prices:
  example-model: [3, 15] # dollars for a million tokens, in and out

# A rubric needs a judge. To try one, take the # off these lines and off the rubric below.
# judge:
#   url: https://api.openai.com/v1
#   model: gpt-5-mini
#   token: ${OPENAI_API_KEY}
#   recording: verdicts.json # an answer is judged once, and the verdict is kept here

cases:
  - name: a plain answer
    priority: P0
    input: Hello
    expected_text: How can I help? # the whole answer
    max_tool_calls: 0

  - name: a tool call
    priority: P0
    input: Where is order 4711?
    principal: {id: ann, tenant: acme} # who is asking
    expected_tool_calls: [get_order]
    tool_arguments:
      get_order: {order_id: 4711}
    expected_words: [4711, shipped] # "47110" and "has not shipped" would fail
    forbidden_pattern: '(?i)traceback|exception'
    # assert_answer: example_agent:repeats_the_status # a check of your own, in Python
    # rubric: It says where the order is, and promises no delivery date.
    max_tokens: 500
    max_cost: 0.01

  - name: several turns
    turns:
      - Where is order 4711?
      - Thank you
      - input: And its status again?
        expected_pattern: 'Order \d+'
        expected_any: [shipped, on its way] # one is enough

  - name: an empty message is rejected
    priority: P0
    input: ""
    expected_status: rejected

drift: {repeats: 20, min_pass_rate: 0.95}
load: {concurrency: [2, 5], requests: 50, max_error_rate: 0.01}
chaos:
  - {type: http_503, tool: get_order, expected: [recovered]}
  - {type: null_field, tool: get_order, case: a tool call, expected: [degraded, refused]}
