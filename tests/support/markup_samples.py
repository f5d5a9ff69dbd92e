"""Model-written replies with tool calls in each text format, and the tools that they name."""

TOOLS = {
    "get_parcel": {"type": "object", "properties": {"parcel_id": {"type": "integer"}}},
    "add_note": {
        "type": "object",
        "properties": {"body": {"type": "string"}, "tags": {"type": "array"}},
    },
    "ping": {"type": "object", "properties": {}},
}
CALLS = (("get_parcel", {"parcel_id": 41}), ("add_note", {"body": "41", "tags": ["a", "b"]}))

_A, _B = '{"parcel_id": 41}', '{"body": "41", "tags": ["a", "b"]}'
_CALL_A = f'{{"name": "get_parcel", "arguments": {_A}}}'
_CALL_B = f'{{"name": "add_note", "arguments": {_B}}}'
_PYTHON = """[get_parcel(parcel_id=41), add_note(body='41', tags=["a", "b"])]"""
_QWEN_A = "<function=get_parcel>\n<parameter=parcel_id>\n41\n</parameter>\n</function>"
_QWEN_B = (
    "<function=add_note>\n<parameter=body>\n41\n</parameter>\n"
    '<parameter=tags>\n["a", "b"]\n</parameter>\n</function>'
)
_GLM = (
    "<tool_call>get_parcel\n<arg_key>parcel_id</arg_key>\n<arg_value>41</arg_value>\n</tool_call>\n"
    "<tool_call>add_note\n<arg_key>body</arg_key>\n<arg_value>41</arg_value>\n"
    '<arg_key>tags</arg_key>\n<arg_value>["a", "b"]</arg_value>\n</tool_call>'
)
_DSML = (
    '<｜DSML｜function_calls>\n<｜DSML｜invoke name="get_parcel">\n'
    '<｜DSML｜parameter name="parcel_id" string="false">41</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
    '<｜DSML｜invoke name="add_note">\n'
    '<｜DSML｜parameter name="body" string="true">41</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="tags" string="false">["a", "b"]</｜DSML｜parameter>\n'
    "</｜DSML｜invoke>\n</｜DSML｜function_calls>"
)

# Each makes both of CALLS. The part of a key before any space is the format's name.
REPLIES = {
    "hermes": f"<tool_call>\n{_CALL_A}\n</tool_call>\n<tool_call>\n{_CALL_B}\n</tool_call>",
    "hermes list": f"<tool_call>[{_CALL_A}, {_CALL_B}]</tool_call><|im_end|>",
    "qwen_xml": f"<tool_call>\n{_QWEN_A}\n</tool_call>\n<tool_call>\n{_QWEN_B}\n</tool_call>",
    "qwen_xml unopened": f"{_QWEN_A}\n</tool_call>\n{_QWEN_B}\n</tool_call>",
    "deepseek V3": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get_parcel\n"
    f"```json\n{_A}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>add_note\n"
    f"```json\n{_B}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜><｜end▁of▁sentence｜>",
    "deepseek V3.1": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>get_parcel<｜tool▁sep｜>{_A}"
    f"<｜tool▁call▁end｜><｜tool▁call▁begin｜>add_note<｜tool▁sep｜>{_B}<｜tool▁call▁end｜>"
    "<｜tool▁calls▁end｜>",
    "dsml": _DSML,
    "dsml V4": _DSML.replace("function_calls", "tool_calls"),
    "dsml without its token": _DSML.replace("｜DSML｜", ""),
    "glm": _GLM,
    "glm on one line": _GLM.replace("\n", ""),
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_parcel:0"
    f"<|tool_call_argument_begin|>{_A}<|tool_call_end|><|tool_call_begin|>functions.add_note:1"
    f"<|tool_call_argument_begin|>{_B}<|tool_call_end|><|tool_calls_section_end|>",
    "mistral old": f"[TOOL_CALLS] [{_CALL_A}, {_CALL_B}]</s>",
    "mistral": f"[TOOL_CALLS]get_parcel[ARGS]{_A}[TOOL_CALLS]add_note[ARGS]{_B}",
    "mistral with ids": f"[TOOL_CALLS]get_parcel[CALL_ID]a1b2c3d4e[ARGS]{_A}"
    f"[TOOL_CALLS]add_note{_B}",
    "llama_json": f"{_CALL_A}; {_CALL_B}".replace("arguments", "parameters"),
    "llama_json list": f"[\n  {_CALL_A},\n  {_CALL_B}\n]",
    "llama_json typed": f"{_CALL_A}\n{_CALL_B}".replace('{"name', '{"type": "function", "name'),
    "llama_function": f"<function=get_parcel>{_A}</function><function=add_note>{_B}</function>",
    "llama_python_tag": f"<|python_tag|>{_CALL_A}; {_CALL_B}<|eom_id|>",
    "llama_python_tag built in": "<|python_tag|>get_parcel.call(parcel_id=41)"
    '<|python_tag|>add_note.call(body="41", tags=["a", "b"])',
    "pythonic": _PYTHON,
    "pythonic marked": f"<|python_start|>{_PYTHON}<|python_end|>",
    "harmony": f"<|channel|>commentary to=functions.get_parcel <|constrain|>json<|message|>{_A}"
    "<|call|><|start|>assistant to=functions.add_note<|channel|>commentary json"
    f"<|message|>{_B}",
}
