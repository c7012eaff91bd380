"""Softplus in both directions with hand-written backward passes, for eager mode alone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from pacutils.regularizer.adjoint.pullbacks import Adjoint, Pullback
from pacutils.regularizer.jet.algebra import Jet


class _Forwards(torch.autograd.Function):
    """The value, and P = s p with s the sigmoid of z."""

    @staticmethod
    def forward(context: Any, z: Tensor, p: Tensor, s: Tensor) -> Any:
        out_p = s * p
        context.save_for_backward(s, out_p)
        return F.softplus(z), out_p

    @staticmethod
    @once_differentiable
    def backward(context: Any, on_value: Tensor, on_p: Tensor) -> Any:
        s, out_p = context.saved_tensors
        return (out_p * on_p).lerp_(on_value, s), s * on_p, None


class _Backwards(torch.autograd.Function):
    """D = s d and E = s e + (1 - s) P d, where ``p`` is P. It takes z to return z's gradient."""

    @staticmethod
    def forward(context: Any, z: Tensor, p: Tensor, d: Tensor, e: Tensor, s: Tensor) -> Any:
        out_d, out_e = s * d, (p * d).lerp_(e, s)
        context.save_for_backward(s, p, d, out_d, out_e)
        return out_d, out_e

    @staticmethod
    @once_differentiable
    def backward(context: Any, on_d: Tensor, on_e: Tensor) -> Any:
        s, p, d, out_d, out_e = context.saved_tensors
        to_e = s * on_e
        bend = on_e - to_e
        to_p = bend * d
        to_z = (out_d * on_d).addcmul_(out_e, on_e)
        to_z.addcmul_(to_z, s, value=-1).addcmul_(to_p, p, value=-1)
        return to_z, to_p, bend.mul_(p).addcmul_(s, on_d), to_e, None


def softplus(z: Jet) -> tuple[list[Any], Pullback]:
    s = torch.sigmoid(z.value.detach())
    value, p = _Forwards.apply(z.value, z.p, s)

    def pull(adjoint: Adjoint) -> list[Adjoint]:
        e = torch.zeros_like(s) if adjoint.of_value is None else adjoint.of_value
        return [Adjoint(*_Backwards.apply(z.value, p, adjoint.of_p, e, s))]

    return [Jet(value, p)], pull
