"""Send tasks and results between processes, with what scripts and notebook cells define."""

import io
import marshal
import pickle
import sys
import types
from collections.abc import Mapping
from typing import Any

import cloudpickle

from tftexp.errors import InputError


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, move_to_cpu: bool) -> None:
        super().__init__(file)
        self.move_to_cpu = move_to_cpu
        self.definitions: dict[str, Any] = {}

    def reducer_override(self, obj: Any) -> Any:
        # cloudpickle would turn a file open for reading into a copy of its text.
        if isinstance(obj, io.IOBase) and not isinstance(obj, io.BytesIO | io.StringIO):
            for name in ("stdout", "stderr"):
                if obj is getattr(sys, name):
                    return getattr, (sys, name)
            raise pickle.PicklingError(f"it refers to an open file ({getattr(obj, 'name', type(obj).__name__)})")
        if isinstance(obj, types.CodeType):  # cloudpickle would drop the file name that errors should show.
            return marshal.loads, (marshal.dumps(obj),)
        torch = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(obj, torch.Tensor) and not torch.nn.parameter.is_lazy(obj)
        if torch is not None and is_tensor and obj.device.type not in ("cpu", "meta"):
            if not self.move_to_cpu:
                raise pickle.PicklingError(f"it refers to a tensor on {obj.device}")
            if isinstance(obj, torch.nn.Parameter):
                return torch.nn.Parameter, (obj.detach().cpu(), obj.requires_grad)
            return obj.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if isinstance(obj, type | types.FunctionType) and obj.__module__ == "__main__" and "." not in obj.__qualname__:
            self.definitions[obj.__qualname__] = obj
        return super().reducer_override(obj)


def pack(parts: Mapping[str, Any], *, move_to_cpu: bool = False) -> bytes:
    """Pickle named objects, or raise an `InputError` that names the one that cannot be pickled and gives the reason."""
    file = io.BytesIO()
    pickler = _Pickler(file, move_to_cpu)
    # One pickler writes them all, so that an object which two parts share is still shared after `unpack`.
    pickler.dump(list(parts))
    for name, part in parts.items():
        try:
            pickler.dump(part)
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to another process: {error}. "
                "Create that object inside the task, or pass what it is made from, such as a path or a CPU tensor."
            ) from error
    pickler.dump(dict(pickler.definitions))
    return file.getvalue()


def unpack(data: bytes, *, publish: bool = False) -> dict[str, Any]:
    """Undo `pack`. `publish` puts a script's definitions into `__main__`, where checkpoints look classes up."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    parts = {name: unpickler.load() for name in unpickler.load()}
    if publish:
        vars(sys.modules["__main__"]).update(unpickler.load())
    return parts
