"""The device, precision and allocator settings that suit this machine."""

import os
from dataclasses import dataclass

import torch

from common.errors import UserError
from common.memory import keep_freed_memory


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: torch.dtype

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.precision, enabled=self.precision != torch.float32)

    @property
    def precision_name(self) -> str:
        return str(self.precision).removeprefix("torch.")

    def __str__(self) -> str:
        name = self.precision_name
        precision = name if self.precision == torch.float32 else f"mixed precision ({name})"
        if self.device.type == "cuda":
            return f"CUDA ({torch.cuda.get_device_name(self.device)}), {precision}"
        return f"CPU ({torch.get_num_threads()} threads), {precision}"


def choose_hardware(device: str = "auto") -> Hardware:
    """Resolve "auto", "cpu", "cuda" or "cuda:N", and set the process up for it."""
    if device == "cpu" or (device == "auto" and not torch.cuda.is_available()):
        keep_freed_memory()
        _bound_kernel_caches()
        # Emulated bfloat16 is several times slower than float32.
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return Hardware(torch.device("cpu"), torch.bfloat16 if native else torch.float32)
    gpu = torch.device("cuda" if device == "auto" else device)
    try:
        torch.ones(1, device=gpu).sum().item()
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f'device = "{device}", but the GPU does not work: {str(error).splitlines()[0]}. '
            'Install a CUDA build of torch and a matching driver, or set device = "cpu".'
        ) from error
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # Scores are in true float32; training has its own precision.
    return Hardware(gpu, torch.bfloat16 if torch.cuda.get_device_capability(gpu)[0] >= 8 else torch.float16)


def _bound_kernel_caches() -> None:
    """oneDNN keeps a kernel for each shape, and windows change shape every step.

    At their default size (1,024) those caches pin the heap, which then grows to over twice what a step needs.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
