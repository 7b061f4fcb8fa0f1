"""Small tasks that ranks import."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from omegaconf import OmegaConf

import tftexp

# Only in a rank, so that the drivers of these tasks start as fast as the forecaster's, and as free of torch.
if "RANK" in os.environ:
    import torch
    import torch.distributed as dist


def descend(cfg, trial):
    """Real, resumable DDP steps. It stands still at `cfg.gate = [trial, epoch]` until ./open exists."""
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=cfg.lr)
    checkpoint, start, losses = trial.checkpoint_dir / "last.pt", 0, []
    if checkpoint.exists():
        weights, start, losses = torch.load(checkpoint)
        model.load_state_dict(weights)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    facts = {"lr": cfg.lr, "world_size": trial.world_size, "start": start, "cfg": {key: str(cfg[key]) for key in cfg}}
    (trial.dir / f"rank{trial.rank}.json").write_text(json.dumps(facts))
    for epoch in range(start, 4):
        if list(cfg.get("gate", [])) == [trial.number, epoch]:
            stand_at_gate()
        optimizer.zero_grad()
        loss = (parallel(torch.ones(1)) - 3 - trial.rank).square().sum()
        loss.backward()
        optimizer.step()
        losses.append(trial.report(loss, step=epoch))
        if trial.rank == 0:
            torch.save((model.state_dict(), epoch + 1, losses), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
    return min(losses)


class Held(tftexp.Task):
    """Every trial stands at the gate after two epochs. Each finishing leaves its working folder's name."""

    def __call__(self, cfg, trial):
        return descend(OmegaConf.create({"lr": cfg.lr, "gate": [trial.number, 2]}), trial)

    def finish(self, cfg, sweep):
        with (sweep.dir / "finished").open("a") as file:
            print(Path.cwd().name, file=file)
        return {}


def stand_at_gate():
    dist.barrier()
    Path("waiting").touch()
    while not Path("open").exists():
        time.sleep(0.05)


def scripted(cfg, trial):
    """Trial n does what `cfg.script[n]` names, on rank 1 alone where that is a fault."""
    act, faulty = cfg.script[trial.number], trial.rank == 1
    first_go = not (trial.dir / f"pid{trial.rank}").exists()
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=act == "daemon")
    with (trial.dir / f"pid{trial.rank}").open("a") as file:
        print(os.getpid(), helper.pid, file=file)
    print("noise from a library")
    for step, value in enumerate([5.0, 2.0, 4.0]):
        (trial.dir / f"step{trial.rank}").write_text(str(step))
        if step == 1:
            _misbehave(act, faulty, first_go, trial)
        dist.all_reduce(torch.ones(1))
        trial.log({"loss [a,b]": value, "never": float("inf")}, step)
        bad = {"bad": 100.0, "nan": float("nan") if faulty else 1.0}.get(act, 0.0) if step else 0.0
        trial.report(value + bad + (1 if faulty else -1), step=step)
    return {"inf": float("inf"), "text": "good"}.get(act)


def _misbehave(act, faulty, first_go, trial):
    if act == "own group":
        dist.destroy_process_group()
        os.environ["MASTER_PORT"] = "12355"
        dist.init_process_group("gloo", rank=trial.rank, world_size=trial.world_size)
        dist.init_process_group("gloo")
    elif act == "slow rank 0" and not faulty:
        time.sleep(14)
    elif act == "lone barrier" and not faulty:
        dist.barrier()  # the lone barrier
    elif not faulty:
        return
    elif act == "memory" or (act == "flaky" and first_go):
        raise MemoryError("CUDA out of memory.\nTried to allocate 2 GiB")
    elif act == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif act == "exit":
        sys.exit(0)
    elif act == "hang":
        time.sleep(600)  # the hang
    elif act in ("kill agent", "kill server") and first_go:
        agent = psutil.Process().parent()
        (agent if act == "kill agent" else agent.parent()).kill()
        time.sleep(600)


def always_fails(cfg, trial):
    raise ValueError(f"no such column in trial {trial.number}")


def listeners(cfg, trial):
    trial.report(1.0, step=0)
    agent = psutil.Process().parent()
    everyone = [agent.parent().parent(), agent.parent(), agent, *agent.children()]
    found = [c.laddr.ip for p in everyone for c in p.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
    trial.set_user_attr("listeners", found)
    trial.set_user_attr("threads", torch.get_num_threads())
    trial.set_user_attr("driver_has_torch", any("libtorch" in m.path for m in everyone[0].memory_maps()))
    return descend(cfg, trial)
