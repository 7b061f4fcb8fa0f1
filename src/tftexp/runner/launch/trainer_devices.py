"""Lightning's names for the devices, `trainer.devices` and its kin, as settings of the `ddp` group."""

import re
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from tftexp.errors import InputError
from tftexp.runner.launch.config import DDPConfig

KEYS = ("trainer.devices", "trainer.accelerator", "trainer.num_nodes", "trainer.strategy")
_ACCELERATORS = {"cpu": "cpu", "gpu": "cuda", "cuda": "cuda"}


def ddp_settings(
    devices: Any = None, accelerator: Any = None, num_nodes: Any = None, strategy: Any = None, prefix: str = ""
) -> dict[str, Any]:
    """Those that a Trainer's arguments ask for. `prefix` goes before an argument's name in an error."""
    settings: dict[str, Any] = {}
    if strategy is not None and not (isinstance(strategy, str) and strategy.startswith(("auto", "ddp"))):
        raise InputError(
            f"{prefix}strategy={strategy} is not possible: tftexp starts the ranks itself, and each holds the whole "
            "model. Use auto or ddp."
        )
    if accelerator not in (None, "auto", *_ACCELERATORS):
        raise InputError(f"{prefix}accelerator={accelerator} is not possible. Use auto, cpu, gpu or cuda.")
    if accelerator in _ACCELERATORS:
        settings["accelerator"] = _ACCELERATORS[accelerator]
    if num_nodes is not None:
        if type(num_nodes) is not int or num_nodes < 1:
            raise InputError(f"{prefix}num_nodes={num_nodes} is not possible. Use 1 or more.")
        settings["nnodes"] = num_nodes
    if devices not in (None, "auto"):
        settings |= _parse_devices(devices, f"{prefix}devices={devices}")
    if "gpus" in settings and accelerator == "cpu":
        raise InputError(f"{prefix}devices={devices} names GPUs, but the accelerator is cpu. Give a number instead.")
    return settings


def apply_trainer_devices(cfg: DictConfig) -> None:
    given = {key: OmegaConf.select(cfg, key) for key in KEYS}
    devices, accelerator, num_nodes, strategy = given.values()
    accelerator = cfg.ddp.accelerator if accelerator in (None, "auto") else accelerator
    settings = ddp_settings(devices, accelerator, num_nodes, strategy, prefix="trainer.")
    conflicts = [key for key, value in settings.items() if cfg.ddp[key] not in (getattr(DDPConfig, key), value)]
    if cfg.ddp.gpus and isinstance(settings.get("nproc"), int) and settings["nproc"] > len(cfg.ddp.gpus):
        conflicts.append("gpus")
    if "gpus" in settings and cfg.ddp.nproc not in ("auto", len(settings["gpus"])):
        conflicts.append("nproc")
    if conflicts:
        key = conflicts[0]
        source = {"accelerator": "trainer.accelerator", "nnodes": "trainer.num_nodes"}.get(key, "trainer.devices")
        raise InputError(f"{source}={given[source]} and ddp.{key}={cfg.ddp[key]} disagree. Give only one of them.")
    cfg.ddp.update(settings)


def _parse_devices(devices: Any, source: str) -> dict[str, Any]:
    """Lightning also takes a count, or GPU ids, as text: "2", "0,1" and "3,"."""
    is_list = isinstance(devices, list | tuple | range | ListConfig)
    text = "".join(f"{gpu}," for gpu in devices) if is_list else str(devices)
    if text == "-1":
        return {"nproc": "auto"}
    if text.isdecimal() and int(text) > 0:
        return {"nproc": int(text)}
    gpus = [int(gpu) for gpu in re.findall(r"\d+", text)]
    if re.fullmatch(r"(\d+, *)+\d*", text) and len(set(gpus)) == len(gpus):
        return {"gpus": gpus}
    raise InputError(f"{source} is not possible. Use a number, auto, -1, or distinct GPU ids such as [0,1].")
