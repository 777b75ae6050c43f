"""The Hugging Face Hub, for checkpoints and datasets: the cache first, and a quick no."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evalharness.errors import UserError

_TIMEOUT_SECONDS = 4


class HubUnreachable(UserError):
    """The Hub gave no answer, as opposed to a refusal."""


@dataclass(frozen=True)
class Repo:
    kind: Literal["model", "dataset"]
    id: str
    revision: str | None
    way_out: str  # what to do without the Hub

    def cached(self) -> Path | None:
        """The revision's folder in the cache, which may lack files.

        This reads the cache's documented layout, since importing the client takes 0.1 s.
        """
        from huggingface_hub.constants import HF_HUB_CACHE

        root = Path(HF_HUB_CACHE, f"{self.kind}s--{self.id.replace('/', '--')}")
        ref = root / "refs" / (self.revision or "main")
        commit = ref.read_text().strip() if ref.is_file() else self.revision
        folder = root / "snapshots" / commit if commit else None
        return folder if folder and folder.is_dir() else None

    def info(self) -> Any:
        from huggingface_hub import HfApi

        with self._explained():
            info: Any = HfApi().repo_info(
                self.id, repo_type=self.kind, revision=self.revision, timeout=_TIMEOUT_SECONDS
            )
            if info.siblings is None:
                raise ValueError("its answer lists no files")
            return info

    def download(self, names: list[str]) -> Path:
        """Fetch these files, and give the revision's folder."""
        from huggingface_hub import hf_hub_download

        with self._explained():
            for name in names:
                path = hf_hub_download(self.id, name, repo_type=self.kind, revision=self.revision)
        return Path(path).parents[name.count("/")]

    def fill_in(self, folder: Path, names: list[str]) -> None:
        """Fetch those of these files that the cached commit has and its `folder` lacks.

        Those that it doesn't have are marked as the client marks them, so the Hub is asked once.
        """
        marks = folder.parents[1] / ".no_exist" / folder.name
        unknown = [one for one in names if not ((folder / one).exists() or (marks / one).exists())]
        if not unknown:
            return
        pinned = dataclasses.replace(self, revision=folder.name)
        listed = {file.rfilename for file in pinned.info().siblings}
        for name in unknown:
            if name in listed:
                pinned.download([name])
            else:
                with contextlib.suppress(OSError):  # A shared cache may be read-only.
                    marks.mkdir(parents=True, exist_ok=True)
                    (marks / name).touch()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        from huggingface_hub import errors

        try:
            yield
        except errors.GatedRepoError:
            raise UserError(
                f"{self.id} is gated. Accept its terms on the Hub, then run `hf auth login`."
            ) from None
        except errors.RevisionNotFoundError:
            raise UserError(f"{self.id} has no revision '{self.revision}'.") from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise UserError(
                f"The Hub has no {self.kind} '{self.id}' that you may read. Check the name, "
                f"run `hf auth login` if it is private, or {self.way_out}."
            ) from None
        except Exception as error:  # The client's HTTP library differs between its releases.
            if isinstance(error, OSError) and error.errno:
                raise
            cause = str(error).strip().partition("\n")[0][:120] or type(error).__name__
            raise HubUnreachable(
                f"Can't get {self.id} from the Hugging Face Hub ({cause}). "
                f"Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, or {self.way_out}."
            ) from None


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) is not None
