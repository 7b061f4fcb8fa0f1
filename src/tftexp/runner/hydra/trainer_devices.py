"""Lightning's names for the devices, `trainer.devices` and its kin, as settings of the `ddp` group."""

import re
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tftexp.errors import InputError
from tftexp.runner.launch.config import DDPConfig

KEYS = ("trainer.devices", "trainer.accelerator", "trainer.num_nodes", "trainer.strategy")
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")


def apply_trainer_devices(cfg: DictConfig) -> None:
    devices, accelerator, nodes, strategy = (OmegaConf.select(cfg, key) for key in KEYS)
    if strategy is not None and strategy not in _STRATEGIES:
        raise InputError(
            f"trainer.strategy={strategy} is not possible: tftexp starts the ranks itself, and each holds the whole "
            "model. Use auto or ddp."
        )
    if accelerator not in (None, "auto", "cpu", "gpu", "cuda"):
        raise InputError(f"trainer.accelerator={accelerator} is not possible. Use auto, cpu, gpu or cuda.")
    if accelerator not in (None, "auto"):
        _set(cfg, "accelerator", "cpu" if accelerator == "cpu" else "cuda", f"trainer.accelerator={accelerator}")
    if nodes is not None:
        if type(nodes) is not int or nodes < 1:
            raise InputError(f"trainer.num_nodes={nodes} is not possible. Use 1 or more.")
        _set(cfg, "nnodes", nodes, f"trainer.num_nodes={nodes}")
    if devices not in (None, "auto"):
        _set_devices(cfg, _parse(devices), f"trainer.devices={devices}")


def _parse(devices: Any) -> Any:
    """Lightning also takes a count, or GPU ids, as text: "2", "0,1" and "3,"."""
    if isinstance(devices, str) and re.fullmatch(r"-?\d+", devices):
        return int(devices)
    if isinstance(devices, str) and re.fullmatch(r"(\d+, *)+\d*", devices):
        return [int(gpu) for gpu in re.findall(r"\d+", devices)]
    return list(devices) if OmegaConf.is_list(devices) else devices


def _set_devices(cfg: DictConfig, devices: Any, source: str) -> None:
    if type(devices) is int and (devices > 0 or devices == -1):
        if cfg.ddp.gpus and devices > len(cfg.ddp.gpus):
            raise _conflict(cfg, "gpus", source)
        _set(cfg, "nproc", "auto" if devices == -1 else devices, source)
    elif isinstance(devices, list) and _are_gpu_ids(devices):
        if cfg.ddp.accelerator == "cpu":
            raise InputError(f"{source} names GPUs, but the accelerator is cpu. Give a number of processes instead.")
        if cfg.ddp.nproc not in ("auto", len(devices)):
            raise _conflict(cfg, "nproc", source)
        _set(cfg, "gpus", devices, source)
    else:
        raise InputError(f"{source} is not possible. Use a number, auto, -1, or distinct GPU ids such as [0,1].")


def _are_gpu_ids(devices: list[Any]) -> bool:
    return all(type(gpu) is int and gpu >= 0 for gpu in devices) and 0 < len(set(devices)) == len(devices)


def _set(cfg: DictConfig, key: str, value: Any, source: str) -> None:
    if cfg.ddp[key] not in (getattr(DDPConfig, key), value):
        raise _conflict(cfg, key, source)
    cfg.ddp[key] = value


def _conflict(cfg: DictConfig, key: str, source: str) -> InputError:
    return InputError(f"{source} and ddp.{key}={cfg.ddp[key]} disagree. Give only one of them.")
