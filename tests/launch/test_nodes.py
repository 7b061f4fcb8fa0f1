"""One trial across two hosts, which are network namespaces joined by a cable."""

import contextlib
import json
import os
import pickle
import shutil
import socket
import struct
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
from support import ROOT, TRAIN, alive, free_port, results, started, toy, train, wait_for

from tftexp import InputError
from tftexp.runner.launch import network
from tftexp.runner.launch.config import DDPConfig
from tftexp.runner.launch.nodes import Topology, find_topology, interfaces

SWEEP = ["-m", toy("descend"), "+lr=tag(log,interval(0.001,0.4))", "hydra.sweeper.n_trials=6", "mlflow.enabled=false"]


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@pytest.fixture
def hosts():
    names = [f"tftexp-{os.getpid()}-{node}" for node in (0, 1)]
    with contextlib.ExitStack() as stack:
        for name in names:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
                pytest.skip("network namespaces cannot be made")
            stack.callback(ip, "netns", "delete", name)
        ip("link", "add", "cable", "netns", names[0], "type", "veth", "peer", "name", "cable", "netns", names[1])
        for node, name in enumerate(names):
            ip("-n", name, "address", "add", f"10.77.0.{node + 1}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield names


def by_hand(node):
    return [], ["ddp.nnodes=2", "ddp.rdzv_endpoint=10.77.0.1:29400", f"ddp.node_rank={node}"]


def train_job(node):
    sizes = ["PET_NNODES=2", "PET_NPROC_PER_NODE=auto", f"PET_NODE_RANK={node}"]
    return [*sizes, "PET_MASTER_ADDR=10.77.0.1", "PET_MASTER_PORT=29500", "KUBERNETES_SERVICE_HOST=10.77.0.1"], []


def pytorch_job(node):
    sizes = ["WORLD_SIZE=2", f"RANK={node}"]
    return [*sizes, "MASTER_ADDR=10.77.0.1", "MASTER_PORT=23456", "KUBERNETES_SERVICE_HOST=10.77.0.1"], []


@contextlib.contextmanager
def on_both(hosts, folder, *overrides, told=by_hand):
    """`told` gives each node's environment variables and overrides. Behind `ip`, the commands start cold."""
    commands = [
        ["ip", "netns", "exec", host, "env", *told(node)[0], *TRAIN, *overrides, "ddp.nproc=1", *told(node)[1]]
        for node, host in enumerate(hosts)
    ]
    with started(commands[1], folder) as follower, started(commands[0], folder) as driver:
        yield driver, follower


@pytest.mark.slow
def test_two_hosts_survive_a_cut_cable_and_equal_one_host(hosts, tmp_path):
    assert train(*SWEEP, "ddp.nproc=2", "hydra.sweep.dir=one", cwd=tmp_path).returncode == 0
    sweep = [*SWEEP, "hydra.sweep.dir=two", "+gate=[1,2]"]
    with on_both(hosts, tmp_path, *sweep) as nodes:
        wait_for(lambda: (tmp_path / "waiting").exists() or any(node.poll() for node in nodes), "the gate")
        family = [child.pid for node in nodes for child in psutil.Process(node.pid).children(recursive=True)]
        ip("-n", hosts[1], "link", "set", "cable", "down")
        assert [node.wait(90) for node in nodes] == [1, 1]
        assert "Node 1 was lost" in nodes[0].output() and "to resume" in nodes[1].output()
        assert len(family) == 6 and not alive(family)
    ip("-n", hosts[1], "link", "set", "cable", "up")
    (tmp_path / "open").touch()
    with on_both(hosts, tmp_path, *sweep, told=train_job) as nodes:
        assert [node.wait(200) for node in nodes] == [0, 0], nodes[0].output()
    assert results(tmp_path / "two") == results(tmp_path / "one")
    assert "PRUNED" in {row["state"] for row in results(tmp_path / "two")}
    assert json.loads((tmp_path / "two/1/rank1.json").read_text())["start"] == 2


@pytest.mark.slow
def test_a_failure_on_another_node_costs_one_trial(hosts, tmp_path):
    sweep = ["-m", toy("scripted"), "+script=[good,memory,kill,good]", "hydra.sweeper.n_trials=4", "hydra.sweep.dir=s"]
    with on_both(hosts, tmp_path, *sweep, "mlflow.enabled=false", told=pytorch_job) as nodes:
        assert [node.wait(200) for node in nodes] == [0, 0], nodes[0].output()
        assert "Trial 1 failed: rank 1: MemoryError" in nodes[0].output()
        assert "Trial 2 failed: rank 1: killed by SIGKILL" in nodes[0].output()
    assert [row["state"] for row in results(tmp_path / "s")] == ["COMPLETE", "FAIL", "FAIL", "COMPLETE"]


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").absolute(),)


@pytest.mark.slow
def test_only_a_holder_of_the_key_gets_in(tmp_path):
    endpoint, joined = ("127.0.0.1", free_port()), []
    (tmp_path / "ours").mkdir()
    waiting = threading.Thread(target=lambda: joined.extend(network.accept_nodes(endpoint, 2, tmp_path / "ours")[0]))
    waiting.daemon = True
    waiting.start()
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / ".node-key").write_bytes(b"another key")
    with pytest.raises(InputError, match="drives another sweep"):
        network.join(endpoint, 1, tmp_path / "theirs")
    with socket.create_connection(endpoint) as stranger:
        payload = pickle.dumps(Touches())
        stranger.sendall(struct.pack("!i", len(payload)) + payload)
    connection, _ = network.join(endpoint, 1, tmp_path / "ours")
    waiting.join(30)
    connection.send("ready")
    assert [node.recv() for node in joined] == ["ready"]
    assert not Path("unpickled").exists()
    assert (tmp_path / "ours" / ".node-key").stat().st_mode & 0o077 == 0


def test_slurm_fills_in_what_the_config_leaves_open(monkeypatch):
    for name, value in {"STEP_NUM_NODES": "3", "STEP_NUM_TASKS": "3", "NODEID": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert find_topology(DDPConfig(rdzv_endpoint="head:2000")) == Topology(3, 2, ("head", 2000))
    assert find_topology(DDPConfig(nnodes=1)) == Topology()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "12")
    with pytest.raises(InputError, match="ntasks-per-node=1"):
        find_topology(DDPConfig())
    monkeypatch.setenv("SLURM_PTY_PORT", "4000")  # An interactive shell, which only one task has.
    assert find_topology(DDPConfig()) == Topology()


def test_only_a_fixed_kubeflow_job_sets_the_nodes(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    for name, value in {"WORLD_SIZE": "8", "RANK": "1", "MASTER_ADDR": "head", "MASTER_PORT": "2000"}.items():
        monkeypatch.setenv(name, value)
    assert find_topology(DDPConfig()) == Topology()
    monkeypatch.setenv("PET_NNODES", "2")  # A PyTorchJob with four processes a pod.
    monkeypatch.setenv("PET_NODE_RANK", "1")
    assert (find_topology(DDPConfig()), find_topology(DDPConfig(nnodes=1))) == (
        Topology(2, 1, ("head", 2000)),
        Topology(),
    )
    monkeypatch.setenv("PET_NNODES", "1:4")
    with pytest.raises(InputError, match="elastic policy"):
        find_topology(DDPConfig())


def test_without_scontrol_the_endpoint_is_asked_for(monkeypatch):
    step = {"STEP_NUM_NODES": "2", "STEP_NUM_TASKS": "2", "NODEID": "0", "STEP_NODELIST": "n[1-2]", "JOB_ID": "7"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"Set ddp\.rdzv_endpoint"):
        find_topology(DDPConfig())


def test_nccl_is_held_to_loopback_on_one_node_and_chooses_for_itself_between_nodes(monkeypatch):
    assert interfaces("127.0.0.1") == {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo"}
    monkeypatch.setattr(network, "interface_of", lambda address: "eth1")
    assert interfaces("192.0.2.1") == {"GLOO_SOCKET_IFNAME": "eth1"}


@pytest.mark.parametrize(("cpus", "flags"), [({}, []), ({"SLURM_CPUS_PER_TASK": "8"}, ["--cpus-per-task=8"])])
@pytest.mark.parametrize(("script", "folder"), [("slurm", "slurm-7"), ("slurm-array", "slurm-5")])
def test_a_slurm_script_passes_on_only_a_cpu_count_that_the_job_has(tmp_path, cpus, flags, script, folder):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "srun").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "5", **cpus}
    words = subprocess.check_output(["bash", ROOT / f"multirun_templates/{script}.sbatch"], env=env, text=True).split()
    assert words[: words.index("tftexp")] == flags and f"hydra.sweep.dir=multirun/{folder}" in words


def test_a_driver_under_torchrun_is_refused(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    with pytest.raises(InputError, match="not torchrun"):
        find_topology(DDPConfig())


@pytest.mark.parametrize(
    ("ddp", "message"),
    [
        ({"nnodes": 2}, "needs ddp.node_rank"),
        ({"nnodes": 2, "node_rank": 2}, "must be below"),
        ({"nnodes": 2, "node_rank": 0, "rdzv_endpoint": "head"}, "HOST:PORT"),
    ],
)
def test_half_a_topology_is_refused(ddp, message):
    with pytest.raises(InputError, match=message):
        find_topology(DDPConfig(**ddp))
