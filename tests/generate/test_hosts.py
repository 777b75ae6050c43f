"""Containers and cluster jobs: their memory limits and read-only folders."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from evalharness.generate import memory
from evalharness.generate.hardware import cpu_has
from evalharness.generate.kernels.cpu.jit import parallel_kernel


@pytest.mark.parametrize(
    ("membership", "root", "limit", "used"),
    [
        ("0::/job/step\n", ".", "memory.max", "anon"),
        ("4:memory:/job/step\n1:cpu:/\n0::/\n", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_jobs_memory_limit_is_kept(tmp_path, monkeypatch, membership, root, limit, used):
    job = tmp_path / root / "job"
    (job / "step").mkdir(parents=True)
    (job / "step" / limit).write_text("max\n")
    (job / limit).write_text("3000\n")
    (job / "memory.stat").write_text(f"cache 7\n{used} 1000\n")
    (tmp_path / "membership").write_text(membership)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    assert memory.free_bytes(torch.device("cpu"), 0.9) == memory.HOST_SHARE * 2000


def test_kernels_run_with_nowhere_to_cache_them(monkeypatch):
    def read_only(*_, **__):
        raise PermissionError

    monkeypatch.setattr("tempfile.TemporaryFile", read_only)
    doubled = parallel_kernel(lambda x: 2 * x)
    assert doubled(np.arange(3)).tolist() == [0, 2, 4]
    assert doubled.stats.cache_path is None


@pytest.mark.skipif(not cpu_has("avx512bf16"), reason="The other tests already run without it")
def test_bfloat16_attention_on_a_cpu_without_its_instructions(tmp_path):
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    chosen = "numba-bfloat16 and (attention or rotate)"
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/generate/test_kernels.py", "-k", chosen],
        env=os.environ | older | {"NUMBA_CACHE_DIR": str(tmp_path)},
        check=True,
    )
