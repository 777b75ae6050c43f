"""What a run must know about a model in memory, and the engine that runs it."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from evalharness.checkpoint.architecture import Architecture
from evalharness.checkpoint.families import architecture_of
from evalharness.checkpoint.families.config import Config, UnsupportedModel
from evalharness.checkpoint.locate import Checkpoint
from evalharness.checkpoint.tokenizer import LiveTokenizer
from evalharness.errors import UserError
from evalharness.generate import memory
from evalharness.generate.backends.choice import LocalEngine
from evalharness.generate.engine import Engine
from evalharness.generate.live.state import for_inference
from evalharness.generate.live.tensors import UnreadLayer, Weight, weights_of
from evalharness.generate.live.unwrap import language_model
from evalharness.generate.saved import Saved
from evalharness.generate.settings import EngineSettings

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_UNFUSED = ("embed_tokens.weight", "lm_head.weight", "o_proj.weight", "down_proj.weight")
_LEAST_CACHE = 2**28  # bytes, below which our engine would run few rows at once
# Their hooks and patches serve training, speed or placement, and change no logit.
_LIBRARIES = {"torch", "transformers", "peft", "trl", "accelerate", "deepspeed", "wandb"}
_LIBRARIES |= {"kernels", "liger_kernel", "fla", "contextlib", "typing_extensions"}


class LiveModel:
    """For one call, during which the model is not trained."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.module = module = language_model(model)
        self.name: str = module.config.name_or_path or type(module).__name__
        embedding = module.get_input_embeddings().weight
        self.vocab = len(embedding)
        self.device = "cpu" if embedding.is_meta else str(embedding.device).replace("mps:0", "mps")
        self.dtype = str(module.dtype).removeprefix("torch.")
        values = json.loads(module.config.to_json_string(use_diff=False))
        values["architectures"] = [type(module).__name__]
        text = values.get("text_config") or values
        text["vocab_size"] = self.vocab  # The embedding may have been resized by hand.
        self._config = Config(Path(self.name), values)
        self.context = Config(Path(self.name), values | text).context
        configs = {"config": values, "generation_config": module.generation_config.to_dict()}
        self.tokenizer = LiveTokenizer(tokenizer, configs)
        self._engine: tuple[EngineSettings, LocalEngine] | None = None
        self._open = contextlib.ExitStack()

    @functools.cached_property
    def native_gap(self) -> str | None:
        """What our engine lacks for this model, as `name=value`."""
        kind = type(self.module)
        if not kind.__module__.startswith("transformers."):
            return f"class={kind.__module__}.{kind.__name__}"
        if quantised := self._config.get("quantization_config"):  # Its library holds the weights.
            return f"quant_method={quantised.get('quant_method')}"
        try:
            _ = self._shape, self._weights
        except UnsupportedModel as error:
            return error.setting
        except UnreadLayer as error:
            return str(error)
        for name, module in self.module.named_modules():
            kept = map(vars(module).get, ("_original_forward", "_old_forward"))  # by accelerate
            if any(map(_is_users, [module.forward, *filter(None, kept)])):
                return f"forward=your own, in {name or kind.__name__}"
        return "weights=offloaded" if any(one.is_meta for one in self.module.parameters()) else None

    @property
    def checkpoint(self) -> Checkpoint:
        """One with no files."""
        name, gap = Path(self.name), self.native_gap
        return Checkpoint(name, {}, self.tokenizer, None, [], gap, self.context, self.vocab, {}, [])

    @property
    def has_own_hooks(self) -> bool:
        return any(
            _is_users(hook)
            for module in self.module.modules()
            for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values())
        )

    @functools.cached_property
    def checksum(self) -> str:
        """Tells a model's steps apart, at the speed of memory. No response is stored under it."""
        digest = hashlib.sha256()
        for module in self.module.modules():
            if hasattr(module, "adapter_layer_names"):
                scales = getattr(module, "scaling", None)
                digest.update(ascii([module.active_adapters, module.disable_adapters]).encode())
                digest.update(ascii(scales).encode())
        for tensor in (parameter.data for parameter in self.module.parameters()):
            if type(tensor) is torch.Tensor and not tensor.is_meta:
                bits = torch.atleast_1d(tensor.squeeze()).view(_INTEGERS[tensor.itemsize])
                digest.update(bits.sum(-1, dtype=bits.dtype).cpu().numpy().tobytes())
        return digest.hexdigest()[:32]

    def fits(self, settings: EngineSettings) -> bool:
        """Whether there is room for those weights that our engine can't share, and a cache."""
        device, dtype = torch.device(settings.device), getattr(torch, settings.dtype)
        shared = sum(
            base.nbytes
            for name, (base, updates) in self._weights.items()
            if name.endswith(_UNFUSED) and device.type != "cpu"  # A CPU's kernels repack them.
            if not updates and (base.device, base.dtype) == (device, dtype)
        )
        needed = self._shape.parameters * dtype.itemsize - shared + memory.OVERHEAD + _LEAST_CACHE
        return bool(needed <= memory.free_bytes(device, settings.gpu_memory))

    def engine(self, settings: EngineSettings) -> LocalEngine:
        """Open until `release`."""
        if self._engine is None or self._engine[0] != settings:
            self.release()
            opened = self._native if settings.backend == "native" else self._transformers
            self._engine = settings, self._open.enter_context(opened(settings))
        return self._engine[1]

    def release(self) -> None:
        self._engine = None
        self._open.close()

    @functools.cached_property
    def _shape(self) -> Architecture:
        return architecture_of(self._config)

    @functools.cached_property
    def _weights(self) -> dict[str, Weight]:
        weights = weights_of(self.module)
        head = weights.get("lm_head.weight")
        embedding = next((w for name, w in weights.items() if name.endswith(_UNFUSED[0])), None)
        is_one = head and embedding and head.base is embedding.base and not embedding.updates
        if self._shape.tied and head and is_one and not head.updates:
            del weights["lm_head.weight"]
        return weights

    @contextlib.contextmanager
    def _native(self, settings: EngineSettings) -> Iterator[LocalEngine]:
        dtype = getattr(torch, settings.dtype)
        saved: Saved = {
            name: functools.partial(weight.read, name, settings.device, dtype)
            for name, weight in self._weights.items()
        }
        with contextlib.closing(Engine(Path(self.name), settings, (self._shape, saved))) as engine:
            try:
                engine.open()
            except UserError as error:
                cause = str(error).partition(" Its weights and config.json")[0]
                raise UserError(
                    f"{cause} With model.backend=transformers, the model in memory runs as it is."
                ) from None
            yield engine

    @contextlib.contextmanager
    def _transformers(self, settings: EngineSettings) -> Iterator[LocalEngine]:
        from transformers import GenerationConfig

        from evalharness.generate.backends.transformers_engine import TransformersEngine

        engine = TransformersEngine(Path(self.name), settings, (self.module, self.context))
        with for_inference(self.module), contextlib.closing(engine):
            self.module.generation_config = GenerationConfig()  # Its own would add penalties.
            engine.open()
            yield engine


def _is_users(function: Any) -> bool:
    """A wrapper takes the module's name from what it wraps, but keeps its own globals."""
    function = getattr(function, "func", function)
    homes = (
        getattr(function, "__module__", None),
        getattr(function, "__globals__", {}).get("__name__"),
    )
    return any(home.partition(".")[0] not in _LIBRARIES for home in homes if home)
