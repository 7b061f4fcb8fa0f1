"""Send tasks and results between processes, with what scripts and notebook cells define."""

import io
import marshal
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import cloudpickle

from tftexp.errors import InputError


class _Unsendable(Exception):
    pass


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
            raise _Unsendable(f"an open file ({getattr(obj, 'name', type(obj).__name__)})")
        if isinstance(obj, types.CodeType):  # cloudpickle would drop the file name that errors should show.
            return marshal.loads, (marshal.dumps(obj),)
        torch = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(obj, torch.Tensor) and not torch.nn.parameter.is_lazy(obj)
        if torch is not None and is_tensor and obj.device.type not in ("cpu", "meta"):
            if not self.move_to_cpu:
                raise _Unsendable(f"a tensor on {obj.device}")
            if isinstance(obj, torch.nn.Parameter):
                return torch.nn.Parameter, (obj.detach().cpu(), obj.requires_grad)
            return obj.detach().cpu().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        if isinstance(obj, type | types.FunctionType) and obj.__module__ == "__main__" and "." not in obj.__qualname__:
            self.definitions[obj.__qualname__] = obj
        return super().reducer_override(obj)


def pack(parts: Mapping[str, Any], *, move_to_cpu: bool = False) -> bytes:
    """Pickle named objects, or raise an `InputError` that gives the path to the one that cannot travel."""
    try:
        return _dumps(dict(parts), move_to_cpu)
    except Exception as error:
        path, cause = _culprit(parts, "", error, move_to_cpu, {id(parts)})
        raise InputError(
            f"{path} cannot be sent to another process: {cause}. "
            "Create it inside the task, or pass what it is made from, such as a path or a CPU tensor."
        ) from error


def unpack(data: bytes, *, publish: bool = False) -> dict[str, Any]:
    """Undo `pack`. `publish` puts a script's definitions into `__main__`, where checkpoints look classes up."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    parts: dict[str, Any] = unpickler.load()
    if publish:
        vars(sys.modules["__main__"]).update(unpickler.load())
    return parts


def _dumps(obj: Any, move_to_cpu: bool) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file, move_to_cpu)
    pickler.dump(obj)
    pickler.dump(dict(pickler.definitions))
    return file.getvalue()


def _culprit(obj: Any, path: str, error: Exception, move_to_cpu: bool, seen: set[int]) -> tuple[str, str]:
    """Descend to the innermost named member that fails on its own."""
    for name, member in _members(obj):
        if id(member) in seen:
            continue
        seen.add(id(member))
        try:
            _dumps(member, move_to_cpu)
        except Exception as inner:
            return _culprit(member, f"{path} -> {name}" if path else name, inner, move_to_cpu, seen)
    return path, f"it is {error}" if isinstance(error, _Unsendable) else str(error)


def _members(obj: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(obj, io.IOBase):
        return
    if isinstance(obj, Mapping):
        yield from ((str(key), value) for key, value in obj.items())
    elif isinstance(obj, list | tuple | set):
        yield from ((f"[{index}]", value) for index, value in enumerate(obj))
    elif isinstance(obj, types.FunctionType):
        yield from zip(obj.__code__.co_freevars, (cell.cell_contents for cell in obj.__closure__ or ()), strict=True)
        yield from ((name, obj.__globals__[name]) for name in _names(obj.__code__) if name in obj.__globals__)
        yield from (("a default argument", value) for value in obj.__defaults__ or ())
    elif isinstance(obj, types.MethodType):
        yield "self", obj.__self__
    else:
        yield from ((name, getattr(obj, name)) for name in ("func", "args", "keywords") if hasattr(type(obj), name))
        yield from ((name, value) for name, value in getattr(obj, "__dict__", {}).items() if name[:2] != "__")
        if not isinstance(obj, type):
            yield type(obj).__name__, type(obj)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
