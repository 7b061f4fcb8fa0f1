"""A GPU's arithmetic, as the trainer's settings ask for it."""

import torch

from tftexp.errors import InputError


def configure_cuda(device: torch.device, precision: str = "32-true", tf32: bool = False) -> None:
    if device.type != "cuda":
        return
    if precision == "bf16-mixed" and not torch.cuda.is_bf16_supported(including_emulation=False):
        raise InputError(f"{torch.cuda.get_device_name()} has no bfloat16. Set trainer.precision=16-mixed or 32-true.")
    # These are torch's older switches. Lightning reads one of them, which raises once a newer one has been set.
    torch.backends.cudnn.allow_tf32 = tf32  # By default, cuDNN would run the LSTMs in TF32.
    torch.set_float32_matmul_precision("high" if tf32 else "highest")


def open_gpu(name: str) -> None:
    """For forecasting outside the ranks."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if ("cuda:0" if name == "cuda" else name) not in gpus:
        raise InputError(f"There is no device {name!r} here. Use {' or '.join(['cpu', *gpus])}.")
    configure_cuda(torch.device(name))
