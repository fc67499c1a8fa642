"""The device, its threads and its memory budget."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Literal

import torch

from sigcli.core.cores import granted_cores
from sigcli.core.errors import InputError
from sigcli.core.settings import Settings, within
from sigcli.core.threads import without_spinning

CPU_MEMORY_GB = 1.5


class Hardware(Settings):
    """Where a job runs, and how much memory it may use there."""

    device: Literal["cpu", "cuda"] = "cpu"
    """The processor, or one NVIDIA GPU."""
    threads: Annotated[int, within("[1, 1024]")] | None = None
    """The processor's threads. Left out, one for each core that is granted."""
    dtype: Literal["float32", "float64"] = "float32"
    """The precision of paths and networks. Sums are always in float64."""
    memory_gb: Annotated[float, within("[0.01, 100000]")] | None = None
    """The budget for paths and features. Left out, 1.5, or on a GPU half of what is free."""

    @property
    def torch_dtype(self) -> torch.dtype:
        return torch.float32 if self.dtype == "float32" else torch.float64

    def check_available(self) -> None:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise InputError(
                f"hardware=cuda: torch {torch.__version__} finds no GPU here; use hardware=cpu"
            )

    def budget_bytes(self) -> float:
        """Left out, the budget is fixed on the CPU, and half of the free memory on a GPU."""
        if self.memory_gb is not None:
            return self.memory_gb * 1e9
        if self.device == "cuda" and torch.cuda.is_available():
            return (torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()) / 2
        return CPU_MEMORY_GB * 1e9

    def require(self, needed_bytes: float, cause: str, remedy: str) -> None:
        """Refuse a size that is past the budget. `cause` is the `key=value` that sets it."""
        if self.device == "cuda" and self.memory_gb is None and not torch.cuda.is_available():
            # A login node cannot know the GPU's memory. The job is checked again on its own node.
            return
        budget = self.budget_bytes()
        if needed_bytes > budget:
            raise InputError(
                f"{cause}: needs {needed_bytes / 1e9:.3g} GB, past the budget of "
                f"{budget / 1e9:.3g} GB; {remedy}, or raise hardware.memory_gb"
            )

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Set torch up for a job, whatever modes the caller is in, and restore those afterwards."""
        with ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            # More threads than cores only spin against each other.
            threads = min(self.threads or torch.get_num_threads(), granted_cores())
            stack.enter_context(without_spinning(threads))
            torch.set_num_threads(threads)
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            for device in {"cpu", self.device}:
                if torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, enabled=False))
            # torch refuses to say, if the precision was set for a single back end.
            with suppress(RuntimeError):
                if (precision := torch.get_float32_matmul_precision()) != "highest":
                    stack.callback(torch.set_float32_matmul_precision, precision)
                    torch.set_float32_matmul_precision("highest")
            # Only if need be, since this mode slows every call of torch.
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            yield
