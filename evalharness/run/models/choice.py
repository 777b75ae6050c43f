"""The model that a config names."""

from evalharness.config.evaluate import RunConfig
from evalharness.config.model import ModelConfig
from evalharness.config.prompt import PromptConfig
from evalharness.core.objects import in_memory
from evalharness.data.datasets import Dataset
from evalharness.data.layout import choose_layout
from evalharness.run.models.local import LocalModel
from evalharness.run.models.model import Decoding, Model
from evalharness.run.resources import Resources


def make_model(
    model: ModelConfig,
    decoding: Decoding,
    config: RunConfig,
    resources: Resources,
    prompt: PromptConfig,
    dataset: Dataset | None = None,
    by_likelihood: bool = False,
) -> Model:
    if model.served:
        from evalharness.run.models.served import ServedModel

        layout = choose_layout(prompt, model, None, dataset)
        return ServedModel(model, layout, decoding, config.reuse, resources)
    hashed = resources.checkpoint(*model.location)
    layout = choose_layout(prompt, model, hashed.checkpoint.tokenizer, dataset, by_likelihood)
    if in_memory(model.path):
        from evalharness.run.models.live import BorrowedModel

        return BorrowedModel(model, hashed, layout, decoding, config, resources)
    return LocalModel(model, hashed, layout, decoding, config, resources)
