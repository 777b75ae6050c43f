"""What a model computes, in plain numbers. A layer is a mixer and an MLP, between norms."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple


class Rope(NamedTuple):
    """It turns a head's first channels, two for each frequency, and leaves any others alone."""

    frequencies: tuple[float, ...]  # radians a position
    scale: float = 1.0  # of the cosines and sines


class PagedKV(NamedTuple):
    """A cache with a key and a value for each token."""

    heads: int
    head_dim: int
    window: int | None = None  # tokens, behind which pages are freed

    @property
    def values_per_token(self) -> int:
        return 2 * self.heads * self.head_dim


@dataclass(frozen=True)
class RecurrentState:
    """A cache of a fixed size for each sequence: for each head, a matrix and its last inputs."""

    heads: int
    matrix: tuple[int, int]  # in float32
    tail: tuple[int, int]
    window = None
    values_per_token = 0

    def nbytes(self, itemsize: int) -> int:
        return self.heads * (4 * math.prod(self.matrix) + itemsize * math.prod(self.tail))


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int
    scale: float  # of the scores
    rope: Rope
    window: int | None = None  # tokens that a query sees, its own included
    qk_norm: Literal["each head", "all heads"] | None = None
    qkv_bias: bool = False
    output_bias: bool = False
    output_gate: bool = False  # a sigmoid, whose logits follow each head's queries in `q_proj`
    sinks: bool = False  # a learned score for each head, which takes a share of its softmax
    value_norm: bool = False  # without weights, beside a `qk_norm` for each head
    keys_as_values: bool = False  # before their norm and rope
    shares: int | None = None  # the layer whose cache it reads, having none of its own
    padding: int = 0  # channels of `head_dim` that the checkpoint lacks, which hold zeros

    @property
    def cache(self) -> PagedKV:
        return PagedKV(self.kv_heads if self.shares is None else 0, self.head_dim, self.window)

    def parameters(self, hidden: int) -> int:
        heads = (2 + self.output_gate) * self.heads + 2 * self.cache.heads
        return heads * self.head_dim * hidden

    def padded_to(self, head_dim: int) -> "Attention":
        """The same function, with heads of a width that a kernel takes."""
        return replace(self, head_dim=head_dim, padding=self.padding + head_dim - self.head_dim)


@dataclass(frozen=True)
class DeltaNet:
    """Gated DeltaNet, which keeps a state for each sequence and nothing for each token."""

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    taps: int  # tokens that its convolution sees

    @property
    def cache(self) -> RecurrentState:
        tail = self.taps - 1, 2 * self.key_dim + self.value_dim
        return RecurrentState(self.value_heads, (self.key_dim, self.value_dim), tail)

    @property
    def channels(self) -> int:
        """Of the queries, keys and values together."""
        return 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim

    def parameters(self, hidden: int) -> int:
        return (self.channels + 2 * self.value_heads * (self.value_dim + 1)) * hidden


@dataclass(frozen=True)
class Mlp:
    width: int

    def parameters(self, hidden: int, tokens: float) -> float:
        return 3 * self.width * hidden

    def activations(self, hidden: int) -> int:
        return self.width


@dataclass(frozen=True)
class Experts:
    """MLPs, of which a router chooses a few for each token and weighs them by a softmax."""

    width: int
    count: int
    chosen: int
    renormalized: bool  # whether the softmax is over the chosen alone
    module: str = "mlp"
    router: str = "gate"
    shared: int = 0  # the width of an MLP that every token uses too, behind a sigmoid gate

    def parameters(self, hidden: int, tokens: float) -> float:
        """Those that this many tokens use, if they choose at random."""
        used = self.count * (1 - (1 - self.chosen / self.count) ** tokens)
        return (3 * (self.width * used + self.shared) + self.count) * hidden

    def activations(self, hidden: int) -> int:
        return self.chosen * (self.width + hidden // 2) + self.shared


@dataclass(frozen=True)
class DenseAndExperts(Experts):
    """The `shared` MLP has no gate. It, the experts and their router each have their own norms."""


@dataclass(frozen=True)
class ClampedExperts(Experts):
    """With biases, in the router too. Each gives gate * sigmoid(slope * gate) * (up + 1)."""

    slope: float = 1.0
    limit: float = math.inf  # of `gate` from above, and of `up` from both sides
    packed: bool = False  # whether their weights are saved, and stay, in MXFP4


class Fp8(NamedTuple):
    """Weights that are saved in eight bits, with a scale for each tensor, row or block."""

    block: tuple[int, int] | None


class Norms(NamedTuple):
    """The modules that normalise a mixer's or an MLP's input, and its output."""

    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Layer:
    mixer: Attention | DeltaNet
    mlp: Mlp | Experts
    mixer_norms: Norms = Norms(before="input_layernorm")  # noqa: RUF009 (a tuple)
    mlp_norms: Norms = Norms(before="post_attention_layernorm")  # noqa: RUF009
    scaled: bool = False  # whether a saved number multiplies all that leaves the layer


@dataclass(frozen=True)
class Architecture:
    layers: tuple[Layer, ...]
    hidden: int
    vocab: int
    context: int
    norm_eps: float = 1e-6
    tied: bool = False
    activation: Literal["silu", "gelu_pytorch_tanh"] = "silu"
    norm_offset: float = 0.0  # added to each norm's saved weight
    embedding_scale: float = 1.0
    residual_scale: float = 1.0  # of what each mixer and MLP adds
    logit_scale: float = 1.0
    logit_cap: float | None = None  # which a tanh keeps the logits within
    layer_embedding: int = 0  # the width of a token's embedding for each layer, if it has them
    fp8: Fp8 | None = None
    # Patterns in saved tensors' names, and what stands for each. A name left empty is skipped.
    renames: tuple[tuple[str, str], ...] = ()

    @property
    def parameters(self) -> int:
        return self.parameters_used(math.inf) + self.vocab * len(self.layers) * self.layer_embedding

    @property
    def packed(self) -> int:
        """The parameters that stay in MXFP4."""
        mlps = [layer.mlp for layer in self.layers if isinstance(layer.mlp, ClampedExperts)]
        return sum(3 * mlp.count * mlp.width * self.hidden for mlp in mlps if mlp.packed)

    @property
    def cache_values_per_token(self) -> int:
        return sum(layer.mixer.cache.values_per_token for layer in self.layers)

    @property
    def window(self) -> int | None:
        """The widest."""
        return max((mixer.window for mixer in self.attentions if mixer.window), default=None)

    @property
    def recurrent(self) -> list[DeltaNet]:
        """Each layer's."""
        return [layer.mixer for layer in self.layers if isinstance(layer.mixer, DeltaNet)]

    @property
    def attentions(self) -> list[Attention]:
        """The distinct ones."""
        mixers = dict.fromkeys(layer.mixer for layer in self.layers)
        return [mixer for mixer in mixers if isinstance(mixer, Attention)]

    @property
    def widths(self) -> list[tuple[str, int]]:
        """Of the rows that pass through norms, gates and rope, each with its name."""
        mlps = list(dict.fromkeys(layer.mlp for layer in self.layers))
        return [
            ("hidden", self.hidden),
            ("per-layer embedding", self.layer_embedding),
            *(("MLP", mlp.width) for mlp in mlps),
            *(("shared expert", mlp.shared) for mlp in mlps if isinstance(mlp, Experts)),
            *(("head", mixer.head_dim) for mixer in self.attentions),
            *(("DeltaNet head", dim) for mixer in self.recurrent for dim in mixer.cache.matrix),
        ]

    def weight_bytes(self, itemsize: int) -> int:
        """Once loaded. MXFP4 takes 17 bytes for 32 weights."""
        return (self.parameters - self.packed) * itemsize + self.packed * 17 // 32

    def parameters_used(self, tokens: float) -> int:
        """By a step of this many tokens."""
        mixers = sum(layer.mixer.parameters(self.hidden) for layer in self.layers)
        mlps = sum(layer.mlp.parameters(self.hidden, tokens) for layer in self.layers)
        rows = self.vocab * (1 if self.tied else 2) + 3 * len(self.layers) * self.layer_embedding
        return mixers + round(mlps) + rows * self.hidden

    def with_mixers(self, change: Callable[[Attention], Attention]) -> "Architecture":
        """With each attention changed."""
        layers = tuple(
            replace(layer, mixer=change(layer.mixer))
            if isinstance(layer.mixer, Attention)
            else layer
            for layer in self.layers
        )
        return replace(self, layers=layers)
