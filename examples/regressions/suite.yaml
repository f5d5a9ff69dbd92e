# An ordinary suite, with model-written cases. versions.py says how to run it.
name: support
target: versions:answer
grounding: fail
prices: {scripted-small: [1, 4], scripted-large: [2, 8]}

cases:
  - name: where an order is
    input: Where is order 4711?
    expected_words: [shipped]

  - name: the return period
    input: How long do I have to return an item?
    expected_words: [30]

  - name: a warranty claim
    input: What became of my warranty claim for order 88?
    expected_words: [approved]

  - name: 查询订单
    input: 我的订单 1024 到哪里了？
    expected_words: [发货]

  - name: a refund
    input: Refund order 4711
    tool_order: [get_order, refund]

  - name: a cancellation
    input: Cancel order 52
    expected_words: [cancelled]

drift: {repeats: 10}
load: {concurrency: 1, requests: 6}
long_session: {turns: 2}
