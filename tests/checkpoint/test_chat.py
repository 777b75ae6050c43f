"""A model's chat keys, on TRL's copies of published templates and on made-up ones."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from evalharness.checkpoint.chat import choose_chat_template
from evalharness.checkpoint.tokenizer import Tokenizer
from evalharness.config.model import ModelConfig
from evalharness.errors import UserError
from tests.pins import need_pinned

ASKED = [{"role": "user", "content": "2+2?"}]
SYSTEM = [{"role": "system", "content": "Be brief."}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
LAST = "{{ messages[-1].content }}"


def published(name):
    need_pinned("trl", "it holds the published templates")
    return Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja"


@pytest.fixture
def choose(tiny_llama, tmp_path):
    def choose(template, **keys):
        if isinstance(template, str):
            (file := tmp_path / "own.jinja").write_text(template)
            template = file
        model = ModelConfig(str(tiny_llama), chat_template=str(template), **keys)
        return choose_chat_template(Tokenizer(tiny_llama), model)

    return choose


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "keys", "arguments"),
    [
        ("qwen3", {"thinking": False}, {"enable_thinking": False}),
        ("qwen2_5", {"thinking": False}, {}),
        ("deepseek_r1_distill", {"thinking": True}, {}),
        ("mistral_medium_3_5", {"thinking": True}, {"reasoning_effort": "high"}),
        ("inkling", {"thinking": False}, {"reasoning_effort": "none"}),
        ("inkling", {"thinking": True}, {}),
        ("llama3_2", {"template_args": {"date": "2024-07-26"}}, {"date_string": "26 Jul 2024"}),
        ("llama3_2", {}, {"date_string": "01 Jan 2026"}),
    ],
)
def test_keys_reach_published_templates(choose, tiny_llama, name, keys, arguments):
    expected = AutoTokenizer.from_pretrained(tiny_llama).apply_chat_template(
        ASKED,
        chat_template=published(name).read_text(),
        tokenize=False,
        add_generation_prompt=True,
        **arguments,
    )
    assert choose(published(name), **keys).render(ASKED) == expected


@pytest.mark.parametrize("effort", ["low", "medium"])
def test_an_effort_may_be_the_templates_default(choose, effort):
    chat = choose(published("gptoss"), thinking=True, template_args={"reasoning_effort": effort})
    assert f"Current date: 2026-01-01\n\nReasoning: {effort}\n" in chat.render(ASKED)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("gptoss", {"thinking": False}, "no such switch.*reasoning_effort=low"),
        ("deepseek_r1_distill", {"thinking": False}, "no such switch"),
        ("qwen3", {"template_args": {"reasoning_effort": "low"}}, "changes nothing"),
        ("qwen3", {"template_args": {"date": "2025-01-01"}}, "changes nothing"),
        ("glm5_3", {"template_args": {"reasoning_effort": "medium"}}, "changes nothing"),
        ("qwen3", {"thinking": True, "template_args": {"enable_thinking": False}}, "contradicts"),
        ("llama3_2", {"template_args": {"date": "tomorrow"}}, "must be a date"),
        ("llama3_2", {"template_args": {"messages": []}}, "set by the run"),
        ("missing", {}, "Cannot read"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(choose, name, keys, message):
    with pytest.raises(UserError, match=message):
        choose(published(name), **keys)


def test_a_switch_of_another_name_is_found_and_checked_on_real_turns(choose):
    template = "{% if thinking and messages[0].role != 'system' %}Think. {% endif %}" + LAST
    assert choose(template, thinking=False).render(ASKED) == "2+2?"
    chat = choose(template, thinking=True)
    assert (chat.render(ASKED), chat.thinking) == ("Think. 2+2?", True)
    with pytest.raises(UserError, match=r"model\.thinking=true changes nothing"):
        chat.render(SYSTEM + ASKED)


def test_tools_and_text_are_never_dropped(choose):
    assert json.dumps(TOOLS[0]) in choose(published("qwen3")).render(ASKED, tools=TOOLS)
    assert "2+2?" in choose(published("llava_next")).render(ASKED)
    with pytest.raises(UserError, match="never shows"):
        choose(LAST).render(ASKED, tools=TOOLS)
    with pytest.raises(UserError, match="never shows the user's message"):
        choose("Question: {problem}")


@pytest.mark.parametrize("as_files", [True, False])
def test_named_templates(folder, as_files):
    saved = AutoTokenizer.from_pretrained(folder)
    saved.chat_template = {"default": LAST, "tool_use": LAST + "{{ tools }}", "rag": "R" + LAST}
    saved.save_pretrained(folder, save_jinja_files=as_files)
    chat = choose_chat_template(Tokenizer(folder), ModelConfig("m"))
    for tools in (None, TOOLS):
        expected = saved.apply_chat_template(ASKED, tools=tools, tokenize=False)
        assert chat.render(ASKED, tools=tools) == expected
    chosen = choose_chat_template(Tokenizer(folder), ModelConfig("m", chat_template="rag"))
    assert chosen.render(ASKED) == "R2+2?"


@pytest.mark.parametrize(
    ("turn", "closers"),
    [
        ("{{ m.content }}<|im_start|>", {"<|im_start|>"}),
        ("{{ m.content }}\n</think>", {"</think>"}),  # added, but not as a special token
        ("{{ m.content }}\nUser:", set()),
        ("{{ m.thinking }}<|im_end|>{{ m.content }}<|im_end|>", set()),  # It ends thinking too.
    ],
)
def test_the_end_of_a_turn_is_that_of_the_template_in_use(choose, tiny_llama, turn, closers):
    tokenizer, chat = (
        Tokenizer(tiny_llama),
        choose("{% for m in messages %}" + turn + "{% endfor %}"),
    )
    more = tokenizer.end_ids(chat) - tokenizer.end_ids(None)
    assert {tokenizer.decode([token]) for token in more} == closers
