"""Where a checkpoint stands in training: its step, and the training run that it belongs to."""

import contextlib
import re
import time
from pathlib import Path

from evalharness.checkpoint.files import read_json
from evalharness.config.model import NO_ADAPTER, ModelConfig
from evalharness.core.objects import IN_MEMORY, in_memory
from evalharness.errors import UserError

# checkpoint-500, global_step_500, iter_0000500, sft-step500, stage1-step1000-tokens5B
_STEP = re.compile(
    r"(?:(.*?)[-_.])??(?:checkpoint|ckpt|(?:global_?)?steps?|iter)[-_=]?(\d+)(?:[-_].*)?",
    re.IGNORECASE,
)
_DEPTH = 3  # verl's weights are in global_step_500/actor/huggingface
_STARTED = time.strftime("%Y%m%d-%H%M%S")

Place = tuple[int | None, str | None]


def place_in_training(model: ModelConfig) -> Place:
    """The step and the training run: as they were typed, or else as the checkpoint shows them."""
    path, revision = model.path, model.revision
    if model.adapter and model.adapter != NO_ADAPTER:  # It is the part that was trained.
        path, revision = model.adapter, model.adapter_revision
    folder = Path(path).expanduser()
    if in_memory(path):
        step, run = None, _of_object(model)
    elif not model.served and folder.exists():
        step, run = _of_folder(folder.resolve())
    elif named := _STEP.fullmatch(revision or ""):
        step, run = int(named[2]), f"{path}@{named[1]}" if named[1] else path
    else:  # A server often names its model by the folder.
        step, run = _in_path(Path(path)) or (None, path)
    step = step if model.step is None else model.step
    return step, model.training_run or (None if step is None else run)


def _of_object(model: ModelConfig) -> str | None:
    """Many trainings start from one base, so each process that names none has a run of its own."""
    name = model.name or model.path.removeprefix(IN_MEMORY)
    _, run = _in_path(Path(name)) or (None, name)
    return run if model.name else f"{run}@{_STARTED}"


def _of_folder(folder: Path) -> Place:
    step, run = _in_path(folder) or (None, str(folder))
    # A trainer's last or best model lies above its checkpoints, or beside them.
    if step is None and not _holds_steps(folder) and _holds_steps(folder.parent):
        run = str(folder.parent)
    with contextlib.suppress(UserError):  # No score depends on this file.
        if type(saved := read_json(folder / "trainer_state.json").get("global_step")) is int:
            step = saved
    return step, run


def _in_path(path: Path) -> Place | None:
    for folder in (path, *path.parents)[:_DEPTH]:
        if named := _STEP.fullmatch(folder.name):
            return int(named[2]), str(folder.parent / (named[1] or ""))
    return None


def _holds_steps(folder: Path) -> bool:
    return any(_STEP.fullmatch(one.name) for one in folder.glob("*/"))
