"""CUDA devices made of host memory, for a CPU build of torch.

Values are real. An operation on tensors of two devices raises, and each point at which the host would wait for a GPU
is counted. Random numbers are the CPU's. There is no cuDNN, NCCL, CUDA graph or stream, so this is no proof that a
real GPU works.

PRETEND_CUDA_LIBRARY is the compiled host_memory.cpp. PRETEND_CUDA_DEVICES is the number of devices, and
PRETEND_CUDA_FAULT may be `old driver` or `no bfloat16`.
"""

import ctypes
import os

native = ctypes.CDLL(os.environ["PRETEND_CUDA_LIBRARY"])

from pretend_cuda import collectives, kernels, runtime  # noqa: E402

library = kernels.register()
runtime.replace_torch_cuda(native.exchange_device)
collectives.play_nccl_with_gloo()
