"""The check, once for each card, dtype and model shape, that the fast path gives right results."""

import copy
import hashlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evalharness.core.paths import cache_folder
from evalharness.errors import UserError
from evalharness.generate import memory
from evalharness.generate.draft_check import drafts_fault
from evalharness.generate.kernels.choice import explaining_compilers
from evalharness.generate.kernels.plain import Kernels
from evalharness.generate.loop import Loop
from evalharness.generate.model import Transformer
from evalharness.generate.pages import pages_for
from evalharness.generate.requests import Continuation, Request, Sampling
from evalharness.generate.runner import Runner
from evalharness.generate.sampling import sample
from evalharness.generate.sequences import NotFinite, ScoredSequence, Sequence

# Within a page, about to leave one, and two that share the first of attention's segments.
PROMPT_LENGTHS = (5, 62, 300, 518)
WINDOW = 96  # stands in for wider ones, so that the longer prompts pass it
STEPS = 4
CHUNK = 150  # tokens of a step, when prompts are cut another way
# These reach every tile of a product, as far as its input and result stay within `MOST_VALUES`.
TOKEN_COUNTS, MOST_VALUES = [2**n + 1 for n in range(6, 17)], 2**26
SLOTS = len(PROMPT_LENGTHS)
PAGES = sum(pages_for(length + STEPS) + 2 for length in PROMPT_LENGTHS)
# Negative penalties draw the choice to the tokens that count, so that a miscount shows.
SAMPLINGS = (
    Sampling(presence_penalty=-2.0, frequency_penalty=-2.0, repetition_penalty=0.5),
    Sampling(1.5, 20, 0.9, presence_penalty=1.5, repetition_penalty=1.3),
    Sampling(2.0, min_p=0.05),
)
# Rounding alone stays several times below these; a wrong kernel is near 1.
TOLERANCE = {torch.float32: 2e-3, torch.float16: 0.05, torch.bfloat16: 0.2}

NewRunner = Callable[[Transformer, int, int], Runner]
Check = Callable[[Runner], str | None]  # gives what is wrong, if anything


def checked(model: Transformer, runner: NewRunner, setting: str) -> Transformer:
    """The model, on the fastest kernels that pass. Their `slow_path` tells of any that did not."""
    fastest = model.kernels

    def fault_of(kernels: Kernels, check: Check) -> str | None:
        return _fault(Transformer(model.weights, kernels), check, runner, setting)

    kernels, ways = fastest, []
    if fault := fault_of(fastest, _results_fault):
        passing = (each for each in _fallbacks(fastest) if not fault_of(each, _results_fault))
        plain = Kernels(fastest.shape, fastest.device, fastest.dtype)
        kernels = next(passing, plain)
        kernels.speculative &= fastest.speculative
        way = "in plain torch" if kernels is plain else "on older kernels, without drafts"
        ways.append("without dependent launch" if kernels.same_bits else way)
    if kernels.speculative and (with_drafts := fault_of(kernels, drafts_fault)):
        kernels.speculative, fault = False, fault or with_drafts
        ways.append("without drafts")
    if not fault:
        return model
    cost = "slower" if kernels.same_bits else "slower and lets a result change with the batch"
    kernels.slow_path = (
        f"This runs {' and '.join(ways)}, which is {cost}: on {setting}, the fast kernels "
        f"{fault}. Please report this."
    )
    return Transformer(model.weights, kernels)


def _fallbacks(kernels: Kernels) -> Iterator[Kernels]:
    if slower := kernels.fallback():
        yield slower
        yield from _fallbacks(slower)


def logit_error(logits: Tensor, reference: Tensor) -> float:
    """Relative error, leaving out each row's mean, which no probability depends on."""
    logits, reference = (x.float() - x.float().mean(-1, keepdim=True) for x in (logits, reference))
    return float((logits - reference).norm() / reference.norm().clamp(min=1e-6))


def _fault(model: Transformer, check: Check, runner: NewRunner, setting: str) -> str | None:
    """A pass is remembered, and after it a few steps only load the kernels."""
    kernels = copy.copy(model.kernels)
    kernels.shape = kernels.shape.with_mixers(
        lambda mixer: replace(mixer, window=mixer.window and min(mixer.window, WINDOW))
    )
    kernels.speculative = check is drafts_fault
    name = f"{setting}: {check.__name__}"
    passed = _record(kernels, f"{name}, {getattr(kernels, 'card', None)}")
    if passed.exists() and check is drafts_fault:
        return None
    crashed = _record(kernels, name).with_suffix(".crashed")  # with dependent launch or without
    if crashed.exists():
        return f"{crashed.read_text()} (delete {crashed} to try them again)"
    try:
        with (
            closing(runner(Transformer(model.weights, kernels), SLOTS, PAGES)) as fast,
            explaining_compilers(),
        ):
            fault = (_warm_up if passed.exists() else check)(fast)
    except NotFinite:  # If the weights are the cause, plain torch will find it too.
        return "gave NaN or infinite logits"
    except Exception as error:
        if isinstance(error, UserError) or memory.ran_out(error):
            raise
        fault = f"raised {_described(error)}"
        if not _still_works(kernels.device):
            _write(crashed, fault)
            raise UserError(
                f"On {setting}, the fast kernels {fault}, and this process can't use the card "
                "again. The next run will use slower ones, as will kernels=plain. Please report "
                "this."
            ) from None
    if not fault:
        _write(passed, setting)
    return fault


def _described(error: BaseException) -> str:
    """By its first cause, since Triton's compiler raises again at each caller."""
    while error.__cause__:
        error = error.__cause__
    words = getattr(error, "error_message", None) or str(error)  # Triton's starts with its source.
    return f"{type(error).__name__}({words[:200]!r})"


def _warm_up(runner: Runner) -> None:
    _logits(runner, _requests(runner.model.kernels))


def _results_fault(runner: Runner) -> str | None:
    kernels, requests = runner.model.kernels, _requests(runner.model.kernels)
    responses, fast = _logits(runner, requests)
    scores = _scores(runner, requests, responses)
    # One for each token that was decoded, so that a prefill computes its logits.
    prefills = [
        Request([*request.prompt_ids, *response[:step]], 1)
        for request, response in zip(requests, responses, strict=True)
        for step in range(len(response))
    ]
    plain_model = Transformer(
        runner.model.weights, Kernels(kernels.shape, kernels.device, kernels.dtype)
    )
    with closing(Runner(plain_model, SLOTS, PAGES)) as plain:
        error = logit_error(fast, _logits(plain, prefills)[1])
    if not error <= TOLERANCE[kernels.dtype]:
        return f"gave logits that differ from plain torch's by {error:.1%}"
    if not _samples_as_torch(runner, requests):
        return "chose other tokens than plain torch from the same logits"
    tokens = torch.tensor([token for each in responses for token in each])
    expected = plain_model.kernels.log_probabilities(fast, tokens)
    if not (scores - expected).abs().max() <= TOLERANCE[kernels.dtype] * fast.float().std():
        return "gave likelihoods that their own logits do not"
    if not kernels.same_bits:
        return None

    if not torch.equal(fast, torch.cat([_logits(runner, [each])[1] for each in requests])):
        return "gave a row other bits alone than in a batch"
    vars(kernels).update(prefill_tokens=CHUNK, crowded=True)
    if not torch.equal(fast, _logits(runner, prefills)[1]):
        return "gave other bits in prefill than in decoding"
    if not torch.equal(scores, _scores(runner, requests, responses)):
        return "gave other likelihoods with the prompts cut another way"
    if not _products_agree(runner, requests[:1]):
        return "gave a token's product other bits beside more tokens"
    return None


def _requests(kernels: Kernels) -> list[Request]:
    shape = kernels.shape
    ids = np.random.default_rng(0).integers(shape.vocab, size=max(PROMPT_LENGTHS)).tolist()
    return [Request(ids[: max(1, min(n, shape.context - STEPS))], STEPS) for n in PROMPT_LENGTHS]


def _samples_as_torch(runner: Runner, greedy: list[Request]) -> bool:
    requests = [replace(each, sampling=way) for each, way in zip(greedy, SAMPLINGS, strict=False)]
    responses, logits = _logits(runner, requests)
    unfinished = [
        Sequence(0, replace(request, generated_ids=response[:step]), context=2**31)
        for request, response in zip(requests, responses, strict=True)
        for step in range(len(response))
    ]
    return sample(logits, unfinished).tolist() == [token for each in responses for token in each]


def _products_agree(runner: Runner, requests: list[Request]) -> bool:
    """Each shape of weight again with its tokens repeated, far more than a small cache holds."""
    kernels, calls = runner.model.kernels, dict[object, tuple[Any, ...]]()

    def noting(product: Callable[..., Tensor], x: Tensor, weight: Any, *more: Any) -> Tensor:
        out = product(x, weight, *more)
        calls.setdefault((product, x.shape[1], out.shape[1]), (product, x.clone(), weight, *more))
        return out

    for name in ("linear", "grouped_linear", "packed_linear"):
        setattr(kernels, name, partial(noting, getattr(kernels, name)))
    _logits(runner, [replace(each, max_new_tokens=1) for each in requests])
    with torch.cuda.device_of(runner.model.weights.embedding):  # Triton uses the current card.
        return all(_agrees_repeated(*call) for call in calls.values())


def _agrees_repeated(product: Callable[..., Tensor], x: Tensor, weight: Any, *ends: Tensor) -> bool:
    expected = product(x, weight, *ends)
    most = MOST_VALUES // max(x.shape[1], expected.shape[1])
    for times in {min(count, most) // len(x) + 1 for count in TOKEN_COUNTS}:
        results = product(x.repeat_interleave(times, 0), weight, *(times * end for end in ends))
        if not (results.unflatten(0, (-1, times)) == expected[:, None]).all():
            return False
    return True


def _logits(runner: Runner, requests: list[Request]) -> tuple[list[list[int]], Tensor]:
    context = runner.model.kernels.shape.context
    sequences = [Sequence(i, request, context) for i, request in enumerate(requests)]
    seen = defaultdict(list)
    Loop(runner).run(sequences, lambda index, logits: seen[index].append(logits))
    logits = torch.stack([step for seq in sequences for step in seen[seq.index]])
    return [seq.response for seq in sequences], logits


def _scores(runner: Runner, requests: list[Request], responses: list[list[int]]) -> Tensor:
    """The log-probability of each token of each response."""
    context = runner.model.kernels.shape.context
    sequences = [
        ScoredSequence(i, Continuation(request.prompt_ids, response), context)
        for i, (request, response) in enumerate(zip(requests, responses, strict=True))
    ]
    Loop(runner).run([*sequences])
    return torch.tensor([score for seq in sequences for score in seq.log_probabilities])


def _still_works(device: torch.device) -> bool:
    """After an illegal address, CUDA fails every later call of the process."""
    try:
        torch.zeros(1, device=device).item()
    except RuntimeError:
        return False
    return True


def _write(record: Path, text: str) -> None:
    with suppress(OSError):  # With a read-only home, the check just runs each time.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(text)


def _record(kernels: Kernels, setting: str) -> Path:
    """Named by all that could change the verdict, this package's code included."""
    versions = torch.__version__, getattr(sys.modules.get("triton"), "__version__", None)
    digest = hashlib.sha256(repr((setting, type(kernels), kernels.shape, versions)).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return cache_folder() / "checked" / digest.hexdigest()[:32]
