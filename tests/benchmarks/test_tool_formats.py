"""Calls in each family's format, as its real chat template writes them."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from evalharness.checkpoint.chat_template import ChatTemplate
from evalharness.checkpoint.tool_use import shows_tools, with_calls_shown
from evalharness.core.tool_calls import ToolCall, read_calls, written
from evalharness.tasks import Response
from tests.pins import need_pinned

TYPES = {"s": "string", "zip": "string", "n": "integer", "l": "array", "d": "object"}
PROPERTIES = {name: {"type": kind, "description": "?"} for name, kind in TYPES.items()}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["s"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "?", "parameters": SCHEMA}}
    for name in ("geo.area", "f")
]
ARGUMENTS = {"s": 'a "b",\n  {c: é}', "zip": "123", "n": -2, "l": [1.5, "x"], "d": {"k": True}}
CALLS = [("geo.area", ARGUMENTS), ("f", {})]
ASKED = [{"role": "user", "content": "QUESTION"}]
ONE_AT_A_TIME = ["gptoss", "llama3_1", "llama3_2"]
FAMILIES = """deepseekv3 deepseekv3_v5 deepseekv4_1_flash gemma4 gemma4_v10 glm4moe glm4_7 glm5_3
inkling laguna lfm2 lfm2_2_5 lfm2_2_5_v5 lfm3 minicpm5 mistral_7b_v0_3 mistral_nemo mistral_large_4
muse_glimmer nemotron_3_nano olmo3_instruct qwen2_5 qwen3 qwen3_5_think qwen3_coder qwen3_coder_v2
smollm3""".split()  # noqa: SIM905


def template(name):
    need_pinned("trl", "it holds the published templates")
    folder = Path(find_spec("trl").origin).with_name("chat_templates")
    return ChatTemplate((folder / f"{name}.jinja").read_text(), {"bos_token": "", "eos_token": ""})


def pairs(calls):
    return [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize("name", FAMILIES + ONE_AT_A_TIME)
def test_a_reply_goes_through_a_template_and_is_read_back(name):
    chat, calls = template(name), CALLS[: 1 if name in ONE_AT_A_TIME else 2]
    response = Response(written(calls), "eos", tools=TOOLS)
    turns = with_calls_shown([*ASKED, response.message], chat)
    assert ("tool_calls" in turns[-1]) == (name not in ("lfm2", "smollm3"))  # These write none.

    text = chat.attempt(turns, tools=TOOLS, add_generation_prompt=False).rpartition("QUESTION")[2]
    text = text.rpartition("<|end_header_id|>")[2].removesuffix("<|eot_id|>")

    assert pairs(Response(text, "eos", tools=TOOLS).tool_calls) == calls
    results = [call.result(f"RESULT{n}") for n, call in enumerate(response.tool_calls)]
    assert "RESULT0" in chat.attempt([*turns, *results], tools=TOOLS)


def test_a_template_that_refuses_two_calls_still_shows_both():
    chat, response = template("llama3_1"), Response(written(CALLS), "eos", tools=TOOLS)
    text = chat.render(with_calls_shown([*ASKED, response.message], chat), TOOLS)
    assert pairs(read_calls(text.rpartition("QUESTION")[2]).calls) == CALLS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3", '<think>\nPONDER\n</think>\n\n<tool_call>{"name": "f", "arguments": {}}'),
        (
            "gptoss",
            "<|channel|>analysis<|message|>PONDER<|end|><|start|>assistant<|channel|>commentary "
            "to=functions.f <|constrain|>json<|message|>{}",
        ),
    ],
)
def test_thinking_goes_back_beside_its_call(name, text):
    response, chat = Response(text, "eos", tools=TOOLS), template(name)
    assert (response.message["content"], response.message["reasoning_content"]) == ("", "PONDER")
    turns = [*ASKED, response.message, response.tool_calls[0].result("1")]
    assert chat.render(with_calls_shown(turns, chat), TOOLS).count("PONDER") == 1


def test_which_templates_show_tools():
    names = ["smollm2", "gemma3", "phi4_mini", "smollm3", "qwen3", "gptoss", "gemma4"]
    assert [name for name in names if shows_tools(template(name))] == names[3:]


OBJECT = '{"name": "f", "arguments": {"n": 1}}'


@pytest.mark.parametrize(
    "text",
    [
        f"Let me see.\n<tool_call>{OBJECT}",
        f"<tool_call>[{OBJECT}]</tool_call>",
        "<tool_call>{'name': 'f', 'arguments': {'n': 1}}</tool_call>",
        '<tool_call>{"name": "f", "arguments": "{\\"n\\": 1}"}</tool_call>',
        f"<|tool_call|> [{OBJECT}]<|/tool_call|>",
        f"functools[{OBJECT}]",
        f"<function_call> {OBJECT}",
        f"```json\n{OBJECT}\n```",
        '<|python_tag|>{"type": "function", "name": "f", "parameters": {"n": 1}}',
        '<function=f>{"n": 1}</function>',
        "<|python_start|>[f(n=1)]<|python_end|>",
        " [f(n=3 - 2)]\n",
        "```python\nf(n=1)\n```",
        '[TOOL_CALLS]f{"n": 1}',
        '[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{"n": 1}',
        ' to=functions.f<|channel|>commentary json<|message|>{"n": 1}',
        '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n": 1}',
        '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{"n": 1}<｜tool▁call▁end｜>',
        '<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{"n": 1}<|tool_call_end|>',
        "<start_function_call>call:f{n:1}<end_function_call>",
        '<minimax:tool_call><invoke name="f"><parameter name="n">1</parameter></invoke>',
        "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value>",
        f"<think><tool_call>{OBJECT}</tool_call></think><tool_call>{OBJECT}</tool_call>",
    ],
)
def test_formats_that_no_template_here_writes(text):
    assert pairs(Response(text, "eos", tools=TOOLS).tool_calls) == [("f", {"n": 1})]


def test_a_marker_inside_an_argument_is_text():
    calls = [("f", {"s": f"</tool_call><tool_call>{OBJECT}"})]
    assert pairs(read_calls(written(calls)).calls) == calls


@pytest.mark.parametrize(
    "text",
    ["", "[]", "sqrt(2)", '{"name": "Ada"}', "[1, 2]", "No <tool_call> fits.", "Try f(n=1) later."],
)
def test_words_and_answers_are_not_calls(text):
    assert read_calls(text, TOOLS) == (text, [], False)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "f", "arguments": {"n": ',
        "<function=f>\n<parameter=s>\nab",
        '<|tool_call>call:f{s:<|"|>ab',
        "[f(n=1",
        "[f(n=9**9**9**9)]",
        "[f(s='a' * 10**12)]",
        "<tool_call>" + "[" * 100_000,
        "<function=f><parameter=s>" * 50_000,
        "<tool_call>{" * 100_000,
        "<function_calls>" + "f(s='" * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_a_call_that_cannot_be_read_is_broken(text):
    reading = read_calls(text, TOOLS)
    assert reading.broken
    assert not reading.calls


def test_a_schema_that_is_repeated_is_no_call():
    text = json.dumps(TOOLS[1]["function"])
    assert read_calls(text, TOOLS) == (text, [], False)


def test_an_expression_is_never_run():
    (call,) = read_calls("[f(s=print('x'), n=count)]").calls
    assert call == ToolCall("f", {"s": "print('x')", "n": "count"})


def test_a_reply_has_no_calls_unless_tools_were_offered():
    assert Response("[f(n=1)]", "eos").message == {"role": "assistant", "content": "[f(n=1)]"}
