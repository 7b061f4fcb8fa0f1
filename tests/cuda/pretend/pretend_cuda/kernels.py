"""Each CUDA operation is the CPU's kernel on the same memory, after CUDA's checks of placement."""

import functools

import torch

from pretend_cuda.counts import note_wait, operations

CPU = torch.device("cpu")
CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
ONLY_CHANGE_METADATA = {"set_", "resize_", "is_set_to"}
READ_VALUES = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave"),
    *("_unique2", "unique_dim", "unique_consecutive"),
}
INDEXING = {"index", "index_put_", "_index_put_impl_"}
CUDA_GENERATORS = {}
"""By address, since a kernel is given another Python object for the same generator."""


def on_host(tensor):
    """The same memory as a CPU tensor."""
    if not tensor.is_cuda:
        return tensor
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU)
    storage = tensor.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
    view = torch.empty(0, dtype=tensor.dtype, device=CPU)
    return view.set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


def on_device(tensor, device):
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    on_host(copy).copy_(tensor)
    return copy


def mapped(function, value):
    """With `function` applied to each tensor in it. Torch's pytrees would take most of a kernel's time."""
    if isinstance(value, torch.Tensor):
        return function(value)
    return [mapped(function, item) for item in value] if isinstance(value, list | tuple) else value


def checked_device(name, tensors, options):
    """CUDA allows two kinds of CPU tensor beside its own: a single number, and indices, which it uploads."""
    if name in INDEXING - {"index"} and not (tensors[0].is_cuda or tensors[-1].is_cuda):
        return CPU  # Unlike a read, a write into a CPU tensor downloads its indices.
    placed = tensors[:1] if name in INDEXING else [one for one in tensors if one.is_cuda or one.dim()]
    devices = {one.device for one in placed} or {options["device"]}
    if len(devices) > 1 or CPU in devices:
        found = ", ".join(sorted({str(one.device) for one in tensors}))
        raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found {found}")
    if options.get("generator") is not None and options["generator"]._cdata not in CUDA_GENERATORS:
        raise RuntimeError(f"Expected a 'cuda' device type for generator in {name}")
    return devices.pop()


def makes_host_wait(name, tensors):
    if name not in INDEXING:
        return name in READ_VALUES
    masked = name == "index" and any(one.dtype == torch.bool for one in tensors[1:])
    return masked or any(one.dim() and not one.is_cuda for one in tensors)


def for_cpu_kernel(name, arguments):
    """Only CUDA's softmax converts half precision to single on the way."""
    if name in ("_softmax", "_log_softmax") and arguments[2]:
        return arguments[0].float(), arguments[1], False
    if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        return *arguments[:3], arguments[0].dtype
    return arguments


def kernel_for(operation):
    name, schema = operation._opname, operation._schema
    if operation.is_view or name in ONLY_CHANGE_METADATA:
        return lambda *arguments, **options: operation.redispatch(CPU_KEY, *arguments, **options)

    @functools.cache
    def signature():
        """The arguments' names, and for each result the argument that it is written into, if any."""
        aliases = [(spec.name, spec.alias_info.before_set) for spec in schema.arguments if spec.alias_info]
        targets = [
            returned.alias_info and next(name for name, alias in aliases if alias == returned.alias_info.before_set)
            for returned in schema.returns
        ]
        return [spec.name for spec in schema.arguments], targets

    def kernel(*arguments, **options):
        tensors, (names, targets) = [], signature()
        mapped(tensors.append, [*arguments, *options.values()])
        device = checked_device(name, tensors, options)
        operations["kernel"] += 1
        if makes_host_wait(name, tensors):
            note_wait()
        given = dict(zip(names, arguments, strict=False)) | options
        options = {key: CPU if key == "device" else mapped(on_host, value) for key, value in options.items()}
        found = operation(*for_cpu_kernel(name, mapped(on_host, arguments)), **options)

        def result(target_name, value):
            if target_name is None:
                return mapped(lambda one: on_device(one, device), value)
            target = given[target_name]
            return target if target.shape == value.shape else target.set_(on_device(value, device))

        if len(targets) < 2:
            return result(targets[0], found) if targets else None
        return tuple(map(result, targets, found))

    return kernel


def copy_(target, source, non_blocking=False):
    if target.is_cuda == source.is_cuda or non_blocking:
        operations["kernel" if source.is_cuda else "upload"] += 1
    else:
        note_wait()
    on_host(target).copy_(on_host(source))
    return target


def lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    """Without cuDNN, torch's LSTM calls this for each step. The CPU has no such kernel."""
    total = sum(on_host(part) for part in (from_input, from_hidden, input_bias, hidden_bias) if part is not None)
    gates = total.sigmoid()
    let_in, forget, candidate, let_out = gates.chunk(4, dim=1)
    candidate.copy_(total.chunk(4, dim=1)[2].tanh())
    new_cell = forget * on_host(cell) + let_in * candidate
    return tuple(on_device(one, cell.device) for one in (let_out * new_cell.tanh(), new_cell, gates))


def lstm_cell_backward(d_hidden, d_cell, cell, new_cell, gates, has_bias):
    d_hidden, d_cell = (0 if one is None else on_host(one) for one in (d_hidden, d_cell))
    (let_in, forget, candidate, let_out), squashed = on_host(gates).chunk(4, dim=1), on_host(new_cell).tanh()
    d_cell = d_cell + d_hidden * let_out * (1 - squashed**2)
    slopes = let_in * (1 - let_in), forget * (1 - forget), 1 - candidate**2, let_out * (1 - let_out)
    after = d_cell * candidate, d_cell * on_host(cell), d_cell * let_in, d_hidden * squashed
    d_gates = torch.cat(slopes, dim=1) * torch.cat(after, dim=1)
    return tuple(on_device(one, cell.device) for one in (d_gates, d_cell * forget, d_gates.sum(dim=0)))


def register():
    """The kernels last as long as the library that this returns."""
    library, has_kernel = torch.library.Library("aten", "IMPL"), torch._C._dispatch_has_kernel_for_dispatch_key
    library.impl("copy_", copy_, "CUDA")
    library.impl("_thnn_fused_lstm_cell", lstm_cell, "CUDA")
    library.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward, "CUDA")
    for full_name in torch._C._dispatch_get_all_op_names():
        namespace, _, name = full_name.partition("::")
        if namespace == "aten" and has_kernel(full_name, "CPU") and not has_kernel(full_name, "CUDA"):
            packet, _, overload = name.partition(".")
            library.impl(name, kernel_for(getattr(getattr(torch.ops.aten, packet), overload or "default")), "CUDA")
    return library
