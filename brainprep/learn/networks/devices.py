"""Where a network runs: the device, its precision, and the other processes of torchrun."""

import atexit
import os
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, BinaryIO, Self

import torch
from torch import Tensor, distributed, nn

from brainprep.learn.networks.layers import Norm
from featurestore.errors import UsageError

_WAIT = timedelta(hours=24)  # the others wait while the first process probes and predicts


def require_gpus(count: int) -> None:
    """Refuse to fall back on the CPU without notice."""
    if (found := torch.cuda.device_count()) < count:
        raise UsageError(
            f"The experiment asks for {count} GPU(s), and PyTorch {torch.__version__} finds {found}.",
            "Check the driver and PyTorch's build, or lower `resources.gpus`.",
        )


class _Sum(torch.autograd.Function):
    """The sum over processes. Each process's loss depends on it, so the gradients are summed too."""

    @staticmethod
    def forward(_: Any, own: Tensor) -> Tensor:
        total = own.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


@dataclass(frozen=True)
class Machine:
    """`half` is the type for mixed precision, or None for float32 throughout."""

    device: torch.device
    half: torch.dtype | None
    rank: int = 0
    processes: int = 1

    @classmethod
    def find(cls, precision: str = "auto") -> Self:
        """CUDA when present. "auto" mixes precision only on hardware that is faster for it."""
        if torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
            torch.cuda.set_device(device)
            torch.backends.cudnn.deterministic = True
            half = (
                torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
            )
            faster = True
        else:
            device, half, abilities = torch.device("cpu"), torch.bfloat16, torch.cpu.get_capabilities()
            faster = any(abilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
        mixed = precision == "mixed" or (precision == "auto" and faster)
        rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        return cls(device, half if mixed else None, rank, processes)

    def describe(self) -> str:
        """Such as "cpu, float32"."""
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        return f"{name}, {str(self.half or torch.float32).removeprefix('torch.')}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def share(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged, and its batches normalised, over the processes."""
        if self.processes == 1:
            return module
        on_gpu = self.device.type == "cuda"
        self._connect()
        for layer in module.modules():
            if isinstance(layer, Norm):
                layer.total = _Sum.apply
        return nn.parallel.DistributedDataParallel(module, device_ids=[self.device] if on_gpu else None)

    def temporary_file(self, folder: Path) -> BinaryIO:
        """One file for all processes of a node. It has no name, so not even a killed job leaves it behind."""
        names = [f".brainprep-{uuid.uuid4().hex}"]
        if self.processes > 1:
            self._connect()
            distributed.broadcast_object_list(names)
        descriptor = os.open(folder / names[0], os.O_RDWR | os.O_CREAT, 0o600)
        if self.processes > 1:
            distributed.barrier()
        (folder / names[0]).unlink(missing_ok=True)
        return os.fdopen(descriptor, "r+b", buffering=0)

    def _connect(self) -> None:
        if not distributed.is_initialized():
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo", timeout=_WAIT)
            atexit.register(distributed.destroy_process_group)

    def gather(self, own: Tensor) -> Tensor:
        """The whole batch, in its order and with gradients, from each process's rows."""
        if self.processes == 1:
            return own
        whole = own.new_zeros(round(self.total(torch.tensor(len(own), device=self.device))), *own.shape[1:])
        whole[self.rank :: self.processes] = own
        return _Sum.apply(whole)

    def total(self, value: Tensor) -> float:
        """The sum of a number over processes."""
        return self.summed(value).item()

    def summed(self, own: Tensor) -> Tensor:
        return _Sum.apply(own) if self.processes > 1 else own

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Give every process the first one's running statistics."""
        if self.processes > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)
