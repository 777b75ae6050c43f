"""The tensors in a checkpoint's files, each read when it is asked for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from evalharness.checkpoint.files import unpickle, unwrapped
from evalharness.errors import UserError

Saved = dict[str, Callable[[], Tensor]]
MOST_MAPPED = 2**26  # bytes read from a file, which count as our memory until it is unmapped


def open_tensors(paths: Sequence[Path], files: ExitStack) -> Saved:
    """By name, less what training wrapped the model in. They are mapped until `files` closes."""
    saved: Saved = {}
    read: Callable[[str], Tensor]
    for path in paths:
        with _reading(path):
            if path.suffix == ".safetensors":
                file = files.enter_context(closing(_MappedFile(path)))
                names, read = file.names, file.read
            else:
                tensors = unpickle(path)
                names, read = tensors.keys(), tensors.__getitem__
        saved |= {unwrapped(name): partial(read, name) for name in names}
    return saved


class _MappedFile:
    """Mapped anew as it is read, so that loading never holds the model twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mapping = ExitStack()
        self._map()
        self.names = self._file.keys()

    def read(self, name: str) -> Tensor:
        with _reading(self._path):
            tensor: Tensor = self._file.get_tensor(name)
            self._bytes_read += tensor.nbytes
            if self._bytes_read > MOST_MAPPED:  # The old mapping then ends with its last tensor.
                self._map()
        return tensor

    def close(self) -> None:
        self._mapping.close()

    def _map(self) -> None:
        self.close()
        self._file = self._mapping.enter_context(safe_open(self._path, framework="pt"))
        self._bytes_read = 0


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError, RuntimeError) as error:
        raise UserError(f"Cannot read {path}: {error}. Copy or save it again.") from None
