from agentguard.providers.registry import BUILT_IN


def test_a_chat_message_with_blocks_that_have_no_type_keeps_its_call_and_result():
    blocks, call = [{"text": "hi"}], {"id": "a", "function": {"name": "look", "arguments": "{}"}}
    asking = {"role": "assistant", "content": blocks, "tool_calls": [call]}
    answering = {"role": "tool", "content": blocks, "tool_call_id": "a"}
    assert [each.id for each in BUILT_IN.read_message(asking)[1].calls] == ["a"]
    assert [each.id for each in BUILT_IN.read_message(answering)[1].results] == ["a"]
