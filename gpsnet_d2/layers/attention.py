"""A faster way through a frozen transformer on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def attend_by_head(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention. All are (B, heads, tokens, D)."""
    parts = (part.flatten(0, 1) for part in (queries * queries.shape[3] ** -0.5, keys, values))
    heads = [(q @ k.T).softmax(dim=1) @ v for q, k, v in zip(*parts, strict=True)]
    return torch.stack(heads).view_as(queries)


class AttentionByHead(TorchFunctionMode):
    """Inside this context, plain bf16 attention on a CPU is computed one head at a time.

    PyTorch's fused kernel does not use the CPU's bf16 instructions. Matrix products do, and one
    head's scores stay in the cache, which makes this more than twice as fast.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.scaled_dot_product_attention and len(args) == 3:
            queries = args[0]
            is_plain = all(not torch.is_tensor(value) and not value for value in kwargs.values())
            suits = queries.is_cpu and queries.dtype == torch.bfloat16 and not queries.requires_grad
            if is_plain and suits:
                return attend_by_head(*args)
        return function(*args, **kwargs)
