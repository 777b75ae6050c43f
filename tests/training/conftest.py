import pytest
import torch
import transformers


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def load(tiny_llama):
    return lambda **keys: transformers.AutoModelForCausalLM.from_pretrained(tiny_llama, **keys)


@pytest.fixture
def tokenizer(tiny_llama):
    return transformers.AutoTokenizer.from_pretrained(tiny_llama, pad_token="<end0>")


@pytest.fixture
def small():
    """Keywords for a run of a few tokens, with a grader that needs no worker."""
    return {
        "dataset": [{"problem": f"{n * 7919} is {'odd ' * n}", "answer": n % 2} for n in range(4)],
        "grader": lambda response, gold: sum(map(ord, response)) % 97 / 97,
        "prompt": "plain",
        "dtype": "float32",
        "kernels": "plain",
        "max_new_tokens": 8,
    }
