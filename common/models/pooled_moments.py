"""All that a block needs of its largest tensor, in few passes over memory."""

from typing import Any

import torch
from torch.nn import functional

from common.imaging.box import Shape

CHANNELS_LAST = torch.channels_last_3d


def scale_and_shift(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """`x * scale + shift` by channel, in one pass and at full precision whatever the type of `x`.

    `scale` and `shift` are (1 or patients, channel).
    """
    if len(scale) > 1:
        return torch.addcmul(shift[..., None, None, None], x, scale[..., None, None, None]).to(x.dtype)
    zeros = torch.zeros_like(scale[0])
    return functional.batch_norm(x, zeros, zeros + 0.5, scale[0], shift[0], training=False, eps=0.5)


class PooledMoments(torch.autograd.Function):
    """A convolution's output, max-pooled, with each patient's sums and sums of squares by channel.

    The gradient of both sums is one scale and shift, where autograd would make several full-size passes.
    """

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, pool: Shape) -> tuple[torch.Tensor, torch.Tensor]:
        x = x.contiguous(memory_format=CHANNELS_LAST)
        pooled, winners = functional.max_pool3d(x, pool, return_indices=True)
        ctx.save_for_backward(x, winners)
        ctx.pool = pool
        wide = torch.promote_types(x.dtype, torch.float32)
        # The running statistics are throwaway: their type asks the kernel for full-precision results.
        running = x.new_zeros((2, x.shape[1]), dtype=wide)
        stats = [torch.stack(torch.batch_norm_update_stats(one, running[0], running[1], 0)) for one in x.split(1)]
        mean, variance = torch.stack(stats, dim=1).double()
        return pooled, torch.stack([mean, variance + mean**2]) * x[0, 0].numel()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        x, winners = ctx.saved_tensors
        of_pooled, of_moments = gradients
        of_sum, of_squares = of_moments.to(torch.promote_types(x.dtype, torch.float32))
        unpool = torch.ops.aten.max_pool3d_with_indices_backward
        gradient = unpool(of_pooled, x, ctx.pool, ctx.pool, 0, 1, False, winners)
        return gradient.add_(scale_and_shift(x, 2 * of_squares, of_sum)), None
