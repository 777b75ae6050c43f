"""The manual's commands.

Those of the pages in WALKED are run in order, with their Python, on tiny models. On the reference
pages, commands name GPUs, servers, clusters, Supabase and files that only the reader has. So they
are composed and pass the config's checks, and are not run.
"""

import importlib.util
import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import nltk
import pytest
import torch

from evalharness import evaluate
from tests.docs.manual import (
    PAGES,
    ROOT,
    as_ours,
    exit_status,
    save_if_a_file,
    shell_lines,
    tokens,
)

GUIDES = [page for page in PAGES if "/guides/" in page]
WALKED = ["README.md", "docs/getting-started.md", "docs/lm-eval.md", *GUIDES]
# These need the public datasets, and are skipped without them.
ON_PUBLIC_DATA = ["README.md", "docs/lm-eval.md", "docs/guides/model-card.md"]
# The only commands of those pages that are not run.
NOT_RUN = {
    "pip": "tests/install installs the wheel",
    "make": "it would run these tests again",
    "lm-eval": "it is another tool",
}
OTHER_PROGRAMS = {*NOT_RUN, "export", "python", "ray", "tensorboard"}
# A folder wins over a Hub id, so one stands in for the real model too.
MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "ckpts/a",
    "out/checkpoint-2",
    "out/checkpoint-500",
]
SMALL = ["limit=2", "max_new_tokens=4"]


@pytest.fixture(autouse=True)
def readers_folder(save_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for seed, name in enumerate(MODELS):
        config = save_checkpoint(Path(name), seed) / "config.json"
        longer = json.loads(config.read_text()) | {"max_position_embeddings": 8192}
        config.write_text(json.dumps(longer))
    rows = [{"problem": f"Is {number} odd?", "answer": number % 2} for number in range(40)]
    write_rows("held_out.jsonl", rows)
    Path("mine.csv").write_text("problem,answer\nWhat is 6 * 7?,42\n")
    yield
    torch.set_num_threads(threads)


def write_rows(file, rows):
    Path(file).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(scope="module")
def public_data(shared, tmp_path_factory):
    """A data_dir. It has made-up rows for what is gated or is not among the shared files."""
    folder = tmp_path_factory.mktemp("data")
    shutil.copytree(shared / "datasets", folder, dirs_exist_ok=True, copy_function=link)
    wrong = {f"Incorrect Answer {number}": f"{number} K" for number in (1, 2, 3)}
    write_rows(folder / "gpqa.jsonl", [{"Question": "How cold?", "Correct Answer": "0 K", **wrong}])
    for name in ("arc_easy", "arc_easy.train", "arc_challenge.train"):
        choices = {"text": ["ice", "steam"], "label": ["A", "B"]}
        questions = [f"Which is gas {number} of {name}?" for number in range(5)]
        rows = [{"question": one, "choices": choices, "answerKey": "B"} for one in questions]
        write_rows(folder / f"{name}.jsonl", rows)
    with tarfile.open(folder / "nltk_data.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLTK_DATA", str(folder / "nltk_data"))
        patch.setattr(nltk.data, "path", [str(folder / "nltk_data")])
        yield folder


def link(source, copy):
    Path(copy).symlink_to(source)


@pytest.mark.parametrize("page", WALKED)
def test_a_reader_can_follow_the_page(page, request, monkeypatch):
    stand_ins = []
    if page in ON_PUBLIC_DATA:
        stand_ins = [f"data_dir={request.getfixturevalue('public_data')}", *SMALL]

    def on_stand_ins(*overrides, **keys):
        return evaluate(*overrides, keys, stand_ins)

    monkeypatch.setattr("evalharness.evaluate", on_stand_ins)
    commands = 0
    for token in tokens(page):
        if token.type != "fence" or save_if_a_file(token):
            continue
        if token.info == "python":
            exec(token.content, {})
        for words in shell_lines(token):
            if words[0] not in NOT_RUN:
                name, arguments = as_ours(words)
                reads_the_hub = any(re.match("(dataset|suite)=", word) for word in arguments)
                assert exit_status(name, arguments + stand_ins * reads_the_hub) == 0, words
                commands += 1
    assert commands and list(Path("runs").rglob("report.html"))


def our_commands(page):
    """In blocks, and also inside sentences and tables if they have settings."""
    for token in tokens(page):
        lines = list(shell_lines(token))
        if token.type == "code_inline" and re.match(
            r"(evalh|python -m|make).* \S+=", token.content
        ):
            lines.append(shlex.split(token.content))
        yield from filter(None, map(as_ours, lines))


def test_every_command_passes_the_configs_checks(capsys):
    evaluate("model.path=ckpts/a", "dataset.path=mine.csv", SMALL, out="runs/my-run", quiet=True)
    shutil.copytree("runs/my-run", "runs/trial")
    Path("ckpts/checkpoint-1").mkdir()
    refused, count = [], 0
    for page in PAGES:
        for token in tokens(page):
            save_if_a_file(token)
        for name, arguments in our_commands(page):
            count += 1
            if exit_status(name, arguments, only_check=True) != 0:
                refused.append(f"{page}: {name} {arguments}: {capsys.readouterr().err}")
    assert refused == []
    assert count > 80


def test_other_commands_exist_or_are_another_programs():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(encoding="utf-8"), re.M)
    unknown = []
    for page in PAGES:
        text = (ROOT / page).read_text(encoding="utf-8")
        modules = re.findall(r"python -m (benchmarks[\w.]*\w)", text)
        unknown += [name for name in modules if not importlib.util.find_spec(name)]
        made = re.findall(r"(?:`|^)make ([a-z-]+)(?=`| +[A-Z#]|$)", text, re.M)
        unknown += [name for name in made if name not in [*targets, "rank"]]
        lines = [words for token in tokens(page) for words in shell_lines(token)]
        programs = [Path(words[0]).name for words in lines if not as_ours(words)]
        unknown += [name for name in programs if name not in OTHER_PROGRAMS]
    assert unknown == []
