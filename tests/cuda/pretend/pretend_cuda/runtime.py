"""`torch.cuda`, as far as tftexp and Lightning call it."""

import os
from types import SimpleNamespace

import torch

from pretend_cuda.counts import note_wait
from pretend_cuda.kernels import CUDA_GENERATORS

FAULT = os.environ.get("PRETEND_CUDA_FAULT")
MEMORY = 16 << 30
started_in = []


def start_cuda():
    if FAULT == "old driver":
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
    if started_in and started_in != [os.getpid()]:
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
    started_in[:] = [os.getpid()]


def device_count():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return int(os.environ["PRETEND_CUDA_DEVICES"]) if visible is None else len(list(filter(None, visible.split(","))))


def capture_graph(*_, **__):
    raise RuntimeError("pretend devices have no CUDA graphs")


class Generator(torch.Generator):
    """It draws on the CPU, and remembers the device that it was made for."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.made_for = torch.device(device)
        if generator.made_for.type == "cuda":
            CUDA_GENERATORS[generator._cdata] = generator
        return generator

    device = property(lambda self: self.made_for)


def replace_torch_cuda(exchange_device):
    def set_device(device):
        start_cuda()
        index = torch.cuda._get_device_index(device)
        if index >= device_count():
            raise RuntimeError("CUDA error: invalid device ordinal")
        exchange_device(index)

    card = SimpleNamespace(name="Pretend GPU", major=7 if FAULT == "no bfloat16" else 8, minor=0, total_memory=MEMORY)
    functions = {
        **dict.fromkeys(("init", "_lazy_init"), start_cuda),
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), exchange_device),
        "device_count": device_count,
        "is_available": lambda: device_count() > 0,
        "current_device": lambda: exchange_device(-1),
        "set_device": set_device,
        "synchronize": lambda *_: note_wait(),
        "is_bf16_supported": lambda including_emulation=True: including_emulation or card.major >= 8,
        "make_graphed_callables": capture_graph,
    }
    constants = {
        **dict.fromkeys(("manual_seed", "manual_seed_all", "set_rng_state", "set_rng_state_all")),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
        "get_device_properties": card,
        "get_arch_list": ["sm_70", "sm_80"],
        "max_memory_allocated": 1 << 20,
        "mem_get_info": (MEMORY, MEMORY),
        "is_current_stream_capturing": False,
        "current_stream": SimpleNamespace(record_event=lambda: SimpleNamespace(query=lambda: True)),
    }
    # A new function object for each name, since dynamo refuses one that it finds under two.
    for name, function in functions.items():
        setattr(torch.cuda, name, lambda *args, _function=function, **options: _function(*args, **options))
    for name, value in constants.items():
        setattr(torch.cuda, name, lambda *_, _value=value, **__: _value)
    torch.Generator = Generator
    torch.backends.cuda.is_built = lambda: True
    torch.accelerator.current_accelerator = lambda *_, **__: None
    torch._C._get_accelerator = lambda: torch.device("cpu")
