"""A second torch device over CPU tensors, which poses as CUDA and fails where a GPU would.

It refuses to mix devices, to give its tensors to NumPy, and to wait for a value inside a CUDA graph.
It cannot show speed, memory, a GPU's rounding, Triton, autocast or forward-mode derivatives.

Importing this module changes nothing. `install` cannot be undone, so it needs its own process:

    python -m pytest --standin tests/gpu
    python -m tests.standin run hardware=cuda model=heston paths.train=256 paths.test=256
"""

import sys
from contextlib import contextmanager, nullcontext
from functools import cache, partial, wraps

import torch
from torch.utils._device import _device_constructors
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
FREE_BYTES = 80e9
aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
"""Their indices, the second argument, may be on the CPU."""
FACTORIES = [
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.linspace.default),
    *(aten.tril_indices.default, aten.triu_indices.default),
]
"""They have no tensor among their arguments, and torch does not build them from other operations."""


class DeviceError(RuntimeError):
    pass


class DeviceTensor(torch.Tensor):
    """To torch's C++ it is on the device `standin`, and to Python code on `cuda:0`."""

    device = torch.device("cuda", 0)
    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        shape = values.shape, values.stride(), values.storage_offset()
        self = cls._make_wrapper_subclass(cls, *shape, dtype=values.dtype, device=f"{NAME}:0")
        self.host = values
        return self

    def __init__(self, values):
        pass

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, *args, **(kwargs or {}))

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.host = other.host

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self), host=copy.host)
        return memo.setdefault(id(self), copy)

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __format__(self, specification):
        return format(self.cpu(), specification)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise DeviceError("a tensor on the device has no NumPy array; call .cpu() first")
        return self.cpu().numpy(force=True)


class Generator(torch.Generator):
    """It draws the CPU's numbers, so that results can be compared."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.is_cuda = _is_cuda(device)


class Graph:
    """A CUDA graph: a replay repeats the recorded operations on the same memory, with no Python."""

    recording = None

    def __init__(self):
        self._steps, self._overwritten = [], []

    @contextmanager
    def capture(self):
        Graph.recording = self
        try:
            yield
        finally:
            Graph.recording = None
        # A GPU runs nothing while it records.
        for values, before in reversed(self._overwritten):
            values.copy_(before)

    def record(self, operation, args, kwargs, written):
        self._overwritten += [(values, values.clone()) for values in written]
        found = operation(*args, **kwargs)
        if not operation.is_view:
            self._steps.append((operation, args, kwargs, [] if written else _tensors(found)))
        return found

    def replay(self):
        for operation, args, kwargs, results in self._steps:
            found = _tensors(operation(*args, **kwargs))
            for place, values in zip(results, found, strict=False):
                place.copy_(values)


def install():
    """From now on, `cuda` is this device."""
    _setup_privateuseone_for_python_backend(NAME)
    torch.autograd.set_multithreading_enabled(False)
    install.library = torch.library.Library("aten", "IMPL")
    for operation in FACTORIES:
        install.library.impl(operation, partial(_dispatch, operation), "PrivateUse1")
    install.library.impl("_copy_from", _copy_from, "PrivateUse1")

    constructors = {function.__name__ for function in _device_constructors()}
    for name in dir(torch):
        if name in constructors or name.endswith("_like"):
            setattr(torch, name, _redirected(getattr(torch, name)))
    for name in dir(torch.Tensor):
        if name == "to" or name.startswith("new_"):
            setattr(torch.Tensor, name, _redirected(getattr(torch.Tensor, name)))
    torch.Tensor.cuda = lambda tensor: tensor.to("cuda")
    torch.Generator = Generator
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        get_device_name=lambda: NAME,
        mem_get_info=lambda: (FREE_BYTES, FREE_BYTES),
        memory_reserved=lambda: 0,
        synchronize=lambda: None,
        device_of=nullcontext,
        CUDAGraph=Graph,
        graph=Graph.capture,
    )
    # Signatures then take torch's operations, as on a GPU without Triton.
    sys.modules["triton"] = None


def _is_cuda(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def _redirected(function):
    """The function, with `cuda` among its arguments meaning this device."""

    @wraps(function)
    def redirected(*args, **kwargs):
        if _is_cuda(kwargs.get("device")):
            kwargs["device"] = f"{NAME}:0"
        found = function(*(f"{NAME}:0" if _is_cuda(arg) else arg for arg in args), **kwargs)
        generator = kwargs.get("generator")
        if generator and getattr(generator, "is_cuda", False) != found.is_cuda:
            raise DeviceError(f"{function.__name__}: its generator is on another device")
        return found

    return redirected


def _copy_from(source, target, non_blocking=False):
    return _dispatch(aten.copy_.default, target, source)


def _dispatch(operation, *args, **kwargs):
    """Runs an operation on the values behind its tensors, after the checks that a GPU makes."""
    written = _written(operation, args, kwargs)
    _check(operation, args, kwargs, written)
    leaves = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    if kwargs.get("device") is not None:
        kwargs["device"] = "cpu"
    on_host = _host(args), {key: _host(value) for key, value in kwargs.items()}
    if Graph.recording:
        found = Graph.recording.record(operation, *on_host, _host(written))
    else:
        found = operation(*on_host[0], **on_host[1])
    for tensor in written:
        values = _host(tensor)
        if (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
            tensor.data = DeviceTensor(values)
    if written and found is not None:
        return written[0] if len(written) == 1 else tuple(written)
    return found if leaves else _on_device(found)


def _check(operation, args, kwargs, written):
    kind = operation.overloadpacket
    operands = args[:1] + args[2:] if kind in INDEXING else args
    # A single number on the CPU is passed by value, so it can be read and not written.
    strays = [tensor for tensor in _tensors([operands, *kwargs.values()]) if tensor.ndim]
    strays = [tensor for tensor in (*strays, *written) if not tensor.is_cuda]
    if kind in INDEXING and not args[0].is_cuda:
        strays.append(args[0])
    if strays and kind not in COPIES:
        raise DeviceError(
            f"{operation}: expected all tensors to be on the same device, and one of shape "
            f"{tuple(strays[0].shape)} is on the CPU"
        )
    if Graph.recording and (strays or _waits(operation, args, kwargs)):
        raise DeviceError(f"{operation}: a CUDA graph cannot wait for the device")


def _waits(operation, args, kwargs):
    """Whether the CPU needs a value, or a count of values, from the device."""
    if operation.overloadpacket in INDEXING:
        return any(index.dtype == torch.bool or index.is_cpu for index in _tensors(args[1]))
    to_cpu = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return to_cpu or not tags.isdisjoint(operation.tags)


@cache
def _outputs(operation):
    """The places and names of the arguments that it writes to."""
    arguments = enumerate(operation._schema.arguments)
    return [(place, each.name) for place, each in arguments if each.is_write]


def _written(operation, args, kwargs):
    places = _outputs(operation)
    return _tensors([args[n] if n < len(args) else kwargs.get(name) for n, name in places])


def _tensors(nested):
    if isinstance(nested, list | tuple):
        return [tensor for item in nested for tensor in _tensors(item)]
    return [nested] if isinstance(nested, torch.Tensor) else []


def _host(nested):
    if isinstance(nested, list | tuple):
        return [_host(item) for item in nested]
    return nested.host if isinstance(nested, DeviceTensor) else nested


def _on_device(nested):
    if isinstance(nested, list | tuple):
        return type(nested)(map(_on_device, nested))
    return DeviceTensor(nested) if isinstance(nested, torch.Tensor) else nested


if __name__ == "__main__":
    install()
    from sigcli.cli.main import main

    raise SystemExit(main())
