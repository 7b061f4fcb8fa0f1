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
    if tf32:
        torch.set_float32_matmul_precision("high")
