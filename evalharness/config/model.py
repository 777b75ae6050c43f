"""The keys under `model.`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from evalharness.core.objects import IN_MEMORY, in_memory
from evalharness.errors import UserError, require

NO_ADAPTER = "none"


@dataclass(frozen=True)
class ModelConfig:
    path: str
    name: str | None = None
    revision: str | None = None
    step: int | None = None  # of training; None reads it from the checkpoint
    training_run: str | None = None  # checkpoints that share it form one curve
    chat: bool | None = None  # None uses the chat template if there is one
    thinking: bool | None = None  # None leaves it to the template
    template_args: dict[str, Any] = field(default_factory=dict)  # for the chat template
    chat_template: str | None = None  # another template's file, or a saved one's name
    end_tokens: list[str] = field(default_factory=list)  # beside the checkpoint's own
    backend: Literal["auto", "native", "transformers", "vllm", "openai"] = "auto"
    tensor_parallel: int = 1
    vllm_args: dict[str, Any] = field(default_factory=dict)  # for vLLM's `EngineArgs`
    adapter: str | None = None  # NO_ADAPTER leaves out one that lies with the model
    adapter_revision: str | None = None
    base_revision: str | None = None  # where `path` is an adapter
    trust_remote_code: bool = False
    base_url: str | None = None
    api_key_env: str | None = None  # None sends no key, so none reaches a server unasked
    concurrency: int = 32
    timeout: float | None = None  # seconds for one request; None grows with the cap

    def __post_init__(self) -> None:
        require(bool(self.path.strip()), "model.path is empty. Give a Hub id or a folder.")
        require(self.step is None or self.step >= 0, "model.step must be 0 or more.")
        require(self.timeout is None or self.timeout > 0, "model.timeout must be above 0 seconds.")
        require(
            self.chat is not False or not (self.template_args or self.chat_template),
            "model.template_args and model.chat_template do nothing under model.chat=false. "
            "Leave them out, or set model.chat=true.",
        )
        require(self.tensor_parallel >= 1, "model.tensor_parallel is a number of cards: 1 or more.")
        require(
            self.backend == "vllm" or (self.tensor_parallel == 1 and not self.vllm_args),
            "model.tensor_parallel and model.vllm_args are for vLLM. Add model.backend=vllm.",
        )
        if self.base_url is None:
            advice = "Set model.base_url=, as in http://localhost:8000/v1."
            require(self.backend != "openai", f"model.backend=openai needs a server. {advice}")
            require(not self.api_key_env, f"model.api_key_env is for a server. {advice}")
            return
        require(not in_memory(self.path), "A model in memory runs here. Leave model.base_url out.")
        check_base_url(self.base_url)  # Here, before a sweep can print or save a password in it.
        require(
            self.backend in ("auto", "openai"),
            f"model.backend={self.backend} runs on this machine. Leave it or model.base_url out.",
        )
        require(
            not (self.adapter or self.adapter_revision or self.base_revision),
            "A server loads its own adapters. Give model.path= the name that it serves one under.",
        )
        require(
            not self.end_tokens, "A server takes no model.end_tokens. Use prompt.stop= instead."
        )

    @property
    def location(self) -> tuple[str, str | None, str | None, str | None, str | None]:
        """The keys that say which checkpoint this is, as `locate` takes them."""
        return self.path, self.revision, self.adapter, self.adapter_revision, self.base_revision

    @property
    def served(self) -> bool:
        return self.base_url is not None

    @property
    def label(self) -> str:
        if self.name or self.served:
            return self.name or self.path
        if in_memory(self.path):
            name = _short_name(self.training_run or self.path.removeprefix(IN_MEMORY))
            return name if self.step is None else f"{name}/step-{self.step}"
        adapter = None if self.adapter == NO_ADAPTER else self.adapter
        return "+".join(_short_name(path) for path in (self.path, adapter) if path)


def check_base_url(base_url: str) -> None:
    """The address is saved with the results, so it may hold no secret, and is not echoed."""
    try:
        url = urlsplit(base_url)
        sound = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"\s", base_url):
        raise UserError("model.base_url must be an address such as http://localhost:8000/v1.")
    if "@" in url.netloc or url.query or url.fragment:
        raise UserError(
            "model.base_url is saved with the results, so it may hold no password or query. Put "
            "the key in an environment variable, and give its name as model.api_key_env."
        )


def _short_name(path: str) -> str:
    """A Hub id, or a folder's last two parts."""
    folder = Path(path).expanduser()
    if not folder.exists():
        return path
    folder = folder.resolve() if ".." in folder.parts else folder.absolute()
    return "/".join(folder.parts[1:][-2:])
