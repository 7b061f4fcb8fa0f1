"""GPU hosts that torch cannot use, or can. torch's answers and nvidia-smi are mocks, so these run on any machine."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch

import tftexp
from tftexp.runner.ipc.messages import Ready
from tftexp.runner.launch import gpu_driver
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.launch.devices import plan_slots
from tftexp.runner.launch.gpus import probe_gpus
from tftexp.runner.rank import watchdog
from tftexp.runner.rank.collective_log import CollectiveLog

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
RELEASE = torch.__version__.partition("+")[0]
MISMATCH = "echo Driver/library version mismatch; exit 18"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.fixture
def host(nvidia_smi, monkeypatch):
    def probe(smi, capabilities=(), error=None, loaded=True, targets=CUDA_13):
        def init():
            if error:
                raise RuntimeError(error)

        cards = [SimpleNamespace(name="Card", major=a, minor=b, total_memory=16 << 30) for a, b in capabilities]
        nvidia_smi(smi)
        monkeypatch.setattr(gpu_driver, "is_loaded", lambda: loaded)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)
        return probe_gpus()

    return probe


def gpus_of_a_trial(gpus, /, **ddp):
    return plan_slots(DDPConfig(**ddp), [Ready(gpus, 16)], 1, None)[0].gpus


def command_for(build):
    return f"pip install torch=={RELEASE}+{build} --index-url https://download.pytorch.org/whl/{build}"


@pytest.mark.parametrize(
    ("answers", "cause", "fix"),
    [
        ((MISMATCH, [], "Error 803: unsupported display driver"), "Error 803", "restart the machine"),
        (("echo 535.104.05, 8.0", [(8, 0)], "The NVIDIA driver is too old"), "too old", command_for("cu126")),
        (("echo 580.65.06, 7.0", [(7, 0)]), "no kernels for GPU 0", command_for("cu126")),
        (("echo 580.65.06, 12.0", [(12, 0)], None, True, ["sm_50", "sm_90"]), "no kernels", command_for("cu130")),
    ],
    ids=["driver updated without a restart", "old driver", "old card", "old build"],
)
def test_gpus_that_cannot_train_are_refused_with_the_fix(host, answers, cause, fix):
    gpus = host(*answers)
    with pytest.raises(tftexp.InputError) as refusal:
        gpus_of_a_trial(gpus)
    assert cause in str(refusal.value) and fix in str(refusal.value)
    assert gpus_of_a_trial(gpus, accelerator="cpu") == ()


@pytest.mark.parametrize(
    ("capability", "targets"), [((8, 9), CUDA_13), ((12, 0), ["sm_90a", "compute_90"]), ((9, 4), ["gfx942"])]
)
def test_a_card_needs_no_kernels_of_its_very_own(host, capability, targets):
    assert gpus_of_a_trial(host(MISMATCH, [capability], targets=targets)) == (0,)


def test_an_unfit_card_that_is_not_chosen_is_no_obstacle(host):
    assert gpus_of_a_trial(host("echo 580.65.06, 6.1", [(6, 1), (9, 0)]), gpus=[1]) == (1,)


@pytest.mark.parametrize(("error", "loaded"), [("No CUDA GPUs are available", True), ("Found no NVIDIA driver", False)])
def test_a_host_that_may_have_no_gpu_for_us_gets_the_cpu_and_a_warning(host, error, loaded):
    gpus = host(MISMATCH, error=error, loaded=loaded)
    assert gpus_of_a_trial(gpus) == () and error in gpus.warning


@pytest.mark.slow
@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs torch's CPU build")
def test_a_cpu_build_on_a_gpu_host_says_so_with_the_command(nvidia_smi, capsys):
    nvidia_smi("echo 580.65.06, 9.0")
    assert tftexp.run(lambda cfg, trial: trial.device.type, nproc=1, mlflow=False) == "cpu"
    assert command_for("cu130") in capsys.readouterr().out.partition("Warning: ")[2]


@pytest.mark.parametrize("collective_is_done", [True, False])
def test_a_rank_behind_a_busy_gpu_waits_only_if_its_collective_is_unfinished(monkeypatch, tmp_path, collective_is_done):
    is_done = [collective_is_done]
    stream = SimpleNamespace(record_event=lambda: SimpleNamespace(query=lambda done=is_done[0]: done))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(watchdog, "register_optimizer_step_post_hook", lambda hook: None)
    monkeypatch.setattr(watchdog.Watchdog, "_run", lambda self: None)
    log = CollectiveLog(tmp_path / "collectives")
    dog = watchdog.Watchdog(None, log, torch.device("cuda", 0))
    log.after_collective()
    is_done[0], dog._still_looks = False, 100  # A long kernel of the task's own follows.
    assert [dog._waits(sys._getframe(), idle=False) for _ in range(2)] == [not collective_is_done] * 2
