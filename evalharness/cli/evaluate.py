"""python -m evalharness"""

import glob
import re
from collections.abc import Mapping
from pathlib import Path

from evalharness.cli.command import Command
from evalharness.config.benchmarks import SOURCES, EvaluateComposer
from evalharness.config.command import Cell
from evalharness.config.evaluate import EvaluateConfig
from evalharness.core.collector import collect_rarely
from evalharness.errors import require

HELP = """
Evaluate a language model: generate answers to a dataset's problems, grade them, save the run.

  python -m evalharness experiment=demo                  a small model on built-in problems
  python -m evalharness model=reasoning dataset=math500  Qwen3-0.6B on MATH-500 (the default)
  python -m evalharness model.path=ckpts/step-500 dataset.path=mine.csv
  python -m evalharness model.path=CKPT suite=[gsm8k,math500]    several benchmarks, one table
  python -m evalharness model.path=CKPT suite=card       a model card's table; `base` if not tuned
  python -m evalharness -m prompt=boxed,plain,direct     -m sweeps, and compares the cells
  python -m evalharness -m 'model.path=ckpts/*' race=true    drop those that cannot be best

What to evaluate:
  model.path=      any Hub id or folder; alone, it is greedy with up to 32,768 new tokens
  model.thinking=  true or false          model.chat=     false sends raw text
  model.adapter=   a LoRA adapter         model.backend=  native, transformers, vllm, openai
  model.tensor_parallel=  under vllm, the GPUs that one copy of a large model is split over
  model.template_args.NAME=  an argument of the chat template, such as reasoning_effort
  model.base_url=  an OpenAI-compatible server, with model.api_key_env= naming its key's variable
  dataset.path=    JSONL, JSON, Parquet, CSV or TSV with `problem` and `answer` columns
  dataset.scoring= generate, likelihood for multiple choice (acc and acc_norm), or perplexity
  dataset.grader=  math, exact, letter, or your own as file.py:function
                   or judge, with judge.path= and perhaps judge.rubric= or judge.against=RUN
  data_dir=        a folder whose <dataset>.jsonl is read instead of the Hub's copy
  prompt.path=     a text file with {problem} in it       prompt.system=  a system prompt
  limit=           only N problems        samples=  samples a problem   shots=  few-shot examples

How:
  max_new_tokens=  temperature= (0 is greedy)  top_p=  top_k=  min_p=  seed=
  presence_penalty=  frequency_penalty=  repetition_penalty=    as in vLLM
  device=          auto, cpu, cuda, cuda:1 or mps         dtype=  auto, float32, bfloat16, float16
  batch_size=      the most rows at once, or auto         gpu_memory=  compile=  speculate=
  gpus=            spread over N GPUs, or all             ray_address=  over a Ray cluster
  -m hydra/launcher=submitit_slurm                        send a sweep's cells to Slurm

Where:
  runs=            the root of all results, `runs`        out=    this run's folder
  reuse=false      generate again; otherwise stored samples are reused, so a rerun resumes
  log=[tensorboard,wandb,mlflow]   also send the scores there, at the checkpoint's model.step=
  dry_run=true     only check everything, and show the prompts and the work to do

Other commands, each with its own --help (`evalharness` is short for `python -m evalharness`):
  evalharness grade    grade another tool's responses, or a run's again, with no model
  evalharness report   compare finished runs, and say which differences are real
  evalharness rank     rank models over several benchmarks
  evalharness store    the stored samples by model, size and last use; `store prune` deletes
  evalharness list     the presets, yours included          evalharness --version
"""


def checkpoints_matching(pattern: str) -> list[str]:
    """The folders that a glob names, in step order: checkpoint-200 before checkpoint-1000."""
    expanded = Path(pattern).expanduser()
    if not re.search(r"[*?\[]", pattern) or expanded.exists():
        return [pattern]
    folders = [path for path in glob.glob(str(expanded)) if Path(path).is_dir()]  # noqa: PTH207
    require(bool(folders), f"No folder matches {pattern}.")
    return sorted(folders, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


class EvaluateCommand(EvaluateComposer, Command[EvaluateConfig]):
    pass


COMMAND = EvaluateCommand(
    "evaluate",
    EvaluateConfig,
    HELP,
    unlisted={"suite/auto", "suite/id"},
    implies=SOURCES,
    expands={"model.path": checkpoints_matching, "model.adapter": checkpoints_matching},
)


# The pipeline is imported late, so that --help and config errors answer at once.
def run_one(config: EvaluateConfig) -> int:
    from evalharness.run.pipeline import run

    return 0 if run(config).summary["complete"] or config.dry_run else 1


def run_many(cells: list[Cell[EvaluateConfig]], launcher: Mapping[str, str] | None = None) -> int:
    from evalharness.run.sweep import run_sweep

    return 0 if all(result.done for result in run_sweep(cells, launcher or {})) else 1


def main() -> None:
    collect_rarely()
    COMMAND.main(run_one, run_many)
