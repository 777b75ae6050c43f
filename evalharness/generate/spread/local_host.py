"""Workers on this machine."""

import os
import pickle
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from queue import SimpleQueue

from evalharness.errors import UserError, require
from evalharness.generate.cuda_driver import card_count
from evalharness.generate.hardware import card_number, choose_device, choose_dtype
from evalharness.generate.spread.host import WAIT_SECONDS
from evalharness.generate.spread.messages import Command, Event, Lost
from evalharness.subprocesses import start_worker, usable_cores

# So many CPU workers may share fewer cores. Each holds the model, so there must be some limit.
_CPU_WORKERS_ON_ANY_MACHINE = 8
_EVENTS_AT_ONCE = 1024


class WorkerProcess:
    """One worker, as its parent sees it. On Ray, that parent is an actor."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._process, self.connection = start_worker("evalharness.generate.spread.worker", env=env)
        self._outbox = SimpleQueue[bytes | None]()
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, command: Command) -> None:
        self._outbox.put(pickle.dumps(command))

    def _write(self) -> None:
        """In a thread, since a worker that is hung, or is itself writing to us, does not read."""
        with self.connection:
            for message in iter(self._outbox.get, None):
                with suppress(ConnectionError):
                    self.connection.send_bytes(message)

    def receive(self, seconds: float) -> list[Event]:
        events: list[Event] = []
        # A process that the worker forked may hold the socket open after its death.
        ended = self._process.poll() is not None
        try:
            while len(events) < _EVENTS_AT_ONCE and self.connection.poll(0 if events else seconds):
                events.append(self.connection.recv())
        except (EOFError, OSError):
            ended = True
        return events if events or not ended else [Lost(_cause_of_death(self._process.wait()))]

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives that for a zombie.
            os.killpg(self._process.pid, signal.SIGKILL)  # The group holds what it started.

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._outbox.put(None)


class LocalWorkers:
    def __init__(self, environments: Sequence[Mapping[str, str]]) -> None:
        self._workers = [WorkerProcess(env) for env in environments]

    def __len__(self) -> int:
        return len(self._workers)

    def send(self, worker: int, command: Command) -> None:
        self._workers[worker].send(command)

    def receive(self, workers: Sequence[int]) -> Mapping[int, list[Event]]:
        wait([self._workers[worker].connection for worker in workers], timeout=WAIT_SECONDS)
        return {worker: self._workers[worker].receive(0) for worker in workers}

    def stop(self, workers: Sequence[int]) -> None:
        for worker in workers:  # All at once, since each takes a while to free its memory.
            self._workers[worker].kill()
        for worker in workers:
            self._workers[worker].close()


class LocalHost:
    """This machine as a `Host`. Its cards are counted from `device` on."""

    def hardware(self, device: str, dtype: str) -> tuple[str, str]:
        device = choose_device(device)
        return device, choose_dtype(dtype, device)

    def count_workers(self, device: str, gpus: int | str) -> int:
        if gpus == 1:
            return 1
        if device.startswith("cuda"):
            most = len(_cards_from(device))
            limit = f"there are {most} from {device} on. Check CUDA_VISIBLE_DEVICES"
        elif device == "cpu" and gpus != "all":
            most = max(usable_cores(), _CPU_WORKERS_ON_ANY_MACHINE)
            limit = f"this machine takes up to {most} CPU workers"
        else:
            most, limit = 1, f"device={device} is one device"
        if gpus != "all" and int(gpus) > most:
            raise UserError(f"gpus={gpus}, but {limit}.")
        return most if gpus == "all" else int(gpus)

    def start_workers(self, device: str, count: int) -> LocalWorkers:
        return LocalWorkers(environments(device, count))

    def close(self) -> None:
        pass


def environments(device: str, count: int) -> list[dict[str, str]]:
    """For each worker, the variables that give it its share of the cores and its own card."""
    share, asked = usable_cores() // count, os.environ.get("OMP_NUM_THREADS", "")
    threads = thread_limits(max(1, min(share, int(asked)) if asked.isdigit() else share))
    if not device.startswith("cuda"):
        return [threads] * count
    return [threads | {"CUDA_VISIBLE_DEVICES": card} for card in _cards_from(device)[:count]]


def team_environments(device: str, gpus: int, size: int) -> list[dict[str, str]]:
    """For workers that each split a model over `size` cards: as many as `gpus` allows, or one."""
    require(
        gpus == 1 or gpus % size == 0,
        f"{gpus} GPUs don't divide into models of model.tensor_parallel={size}. Set gpus=.",
    )
    count = max(1, gpus // size)
    if not device.startswith("cuda"):
        # vLLM would bind each worker to a NUMA node of its own, and most machines have one.
        binding = os.environ.get("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        threads = environments(device, count * size)[0]
        return [threads | {"VLLM_CPU_OMP_THREADS_BIND": binding}] * count
    cards = _cards_from(device)
    require(
        size <= len(cards),
        f"model.tensor_parallel={size}, but there are {len(cards)} GPUs from {device} on. "
        "Check CUDA_VISIBLE_DEVICES.",
    )
    teams = (cards[team * size :][:size] for team in range(count))
    return [{"CUDA_VISIBLE_DEVICES": ",".join(team)} for team in teams]


def thread_limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"], str(threads))


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "killed, perhaps for lack of memory"
    return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"


def _cards_from(device: str) -> list[str]:
    """The driver's names for `device` and the visible cards after it."""
    count, visible = card_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(card) for card in range(count)]
    return [name.strip() for name in names[card_number(device) : count]]
