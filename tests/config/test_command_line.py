"""Arguments, help and errors, from a shell and from Python."""

import signal
import subprocess
import sys
from importlib import metadata

import hydra
import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime

from evalharness import evaluate
from evalharness.cli.evaluate import COMMAND
from evalharness.cli.main import main
from evalharness.errors import UserError

SECRET = "Zx81kQp0Lm3Vb7Tn2Rc9"


@pytest.fixture
def command(monkeypatch, capsys):
    """Gives the exit status and all that was printed."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["evalharness", *arguments])
        try:
            status = main() or 0
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize(
    "arguments",
    [
        [f"--api-key={SECRET}"],
        ["--api-key", SECRET],
        [f"-k{SECRET}"],
        [f"api_key={SECRET}"],
        ["-m", f"model.api_key={SECRET},b"],
        ["model.api_key_env=", SECRET],
        [SECRET],
        [f"{SECRET}=="],
        ["--model_args", f"api_key={SECRET}"],
        ["grade", f"--token={SECRET}"],
        ["list", f"--token={SECRET}"],
    ],
)
def test_a_key_typed_by_mistake_is_never_echoed(command, arguments):
    status, printed = command(*arguments)
    assert status
    assert printed.startswith("Error: ")
    assert SECRET not in printed


@pytest.mark.parametrize(
    ("flag", "advice"),
    [("--model", "model.path="), ("--tasks", "dataset="), ("--batch-size", "batch_size=")],
)
def test_another_tools_option_leads_to_our_key(command, flag, advice):
    status, printed = command(flag, "x")
    assert (status, f"Write {advice}" in printed) == (2, True)


def test_an_error_commands_no_terminal(command):
    _, printed = command("dataset=\x1b[2J")
    assert r"\x1b[2J" in printed


@pytest.mark.parametrize("arguments", [["-m", "dataset=gsm8k,aime24"], ["suite=[gsm8k,aime24]"]])
def test_a_sweep_or_a_suite_can_be_previewed(command, arguments):
    _, printed = command(*arguments, "--cfg", "job")
    assert [cell["dataset"]["name"] for cell in yaml.safe_load_all(printed)] == ["gsm8k", "aime24"]


def test_help_describes_presets_and_names_the_other_commands(command):
    _, printed = command("--help")
    assert "Qwen3-0.6B with thinking off" in printed
    assert "evalharness report" in printed
    for placeholder in ("model=checkpoint", "dataset=file", "prompt=custom", "suite=auto"):
        assert placeholder not in printed


def test_subcommands(command):
    assert command("--version") == (0, f"evalharness {metadata.version('evalharness')}\n")
    assert "Compare finished runs" in command("report", "--help")[1]
    listed = command("list", "datasets")[1]
    assert ("dataset=gsm8k" in listed, "model=" in listed) == (True, False)


class Model:
    def __repr__(self):
        return "layer " * 1000


@pytest.mark.parametrize(
    ("overrides", "keys", "message"),
    [
        (["dataset=starter"], {"model": Model()}, "not a Model. Give a checkpoint"),
        ([Model(), "dataset=starter"], {}, "not a Model"),
        ([None], {}, "not a NoneType"),
        ([], {"dataset": [{"problem": "p"}]}, "has no 'answer' column"),
        ([], {"dataset": ["gsm8k", "math500"]}, "suite="),
        ([], {"dataset.grader": len}, "Give a function of"),
        ([], {"config_dir": Model()}, "config_dir"),
    ],
)
def test_a_bad_python_argument_is_a_short_user_error(overrides, keys, message):
    with pytest.raises(UserError, match=message) as error:
        evaluate(*overrides, **keys)
    assert len(str(error.value)) < 200


def test_another_hydra_app_keeps_its_state(tmp_path):
    (tmp_path / "train.yaml").write_text("lr: 3\n")

    def state():
        return GlobalHydra.instance().hydra, hydra.version.getbase(), JobRuntime().get("name")

    with hydra.initialize_config_dir(str(tmp_path), job_name="train", version_base="1.2"):
        before = state()
        assert COMMAND.compose(["dataset=gsm8k"]).dataset.label == "gsm8k"
        assert state() == before
        assert hydra.compose("train").lr == 3
    COMMAND.compose([])
    assert not GlobalHydra.instance().is_initialized()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_lands_in_a_finalizer_still_stops_the_command(number):
    program = f"""
import signal, time
from evalharness.cli.command import exit_with
class Finalized:
    def __del__(self):
        signal.raise_signal({number})
def work():
    Finalized()
    time.sleep(20)
signal.signal(signal.SIGINT, signal.default_int_handler)
exit_with(work)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert done.returncode == 128 + number
    assert "Traceback" not in done.stderr
