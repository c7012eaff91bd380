"""Running one step forwards, together with the way back through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pacutils.regularizer.jet.activations import Derivatives
from pacutils.regularizer.jet.algebra import Jet, total
from pacutils.regularizer.jet.probes import RankOne


@dataclass(frozen=True)
class Adjoint:
    """The derivatives of S in the two parts of a jet. None stands for zero."""

    of_p: Tensor
    of_value: Tensor | None

    def __add__(self, other: "Adjoint") -> "Adjoint":
        return Adjoint(self.of_p + other.of_p, total(self.of_value, other.of_value))


#: From the adjoints of a step's outputs to those of its operands.
Pullback = Callable[..., Sequence[Adjoint | None]]


def moves(operand: Any) -> bool:
    """Whether the probe reaches this operand."""
    return isinstance(operand, Jet) and operand.p is not None


def elementwise(z: Jet, derivatives: Derivatives) -> tuple[list[Any], Pullback]:
    value, slope, curvature = derivatives

    def pull(adjoint: Adjoint) -> list[Adjoint]:
        straight = None if adjoint.of_value is None else slope * adjoint.of_value
        bent = None if curvature is None else curvature * z.p * adjoint.of_p
        return [Adjoint(slope * adjoint.of_p, total(straight, bent))]

    return [Jet(value, slope * z.p)], pull


def by_autograd(rule: Callable[..., Any], operands: Sequence[Any]) -> tuple[list[Any], Pullback]:
    """Differentiate a jet's rule as it stands.

    A weight's value has no row for each example, so its adjoint is summed over them. The squared
    norm is still unbiased, since every example has its own signs on the scores.
    """
    moving = {at: operand for at, operand in enumerate(operands) if moves(operand)}

    def on_tensors(parts: dict[int, tuple[Tensor, Tensor]]) -> tuple[Any, Any]:
        jets = {at: _rebuilt(moving[at], *pair) for at, pair in parts.items()}
        result = rule(*(jets.get(at, operand) for at, operand in enumerate(operands)))
        results = list(result) if isinstance(result, list | tuple) else [result]
        moved = {at: _parts(each) for at, each in enumerate(results) if moves(each)}
        still = {at: each for at, each in enumerate(results) if at not in moved}
        constants = {at: each.value for at, each in still.items() if isinstance(each, Jet)}
        indices = {at: each for at, each in still.items() if at not in constants}
        zero = parts[min(parts)][0].new_zeros(())  # vjp needs an output, even if nothing moved
        return (moved, zero), (constants, indices)

    parts = {at: _parts(jet) for at, jet in moving.items()}
    vjp: Any = torch.func.vjp(on_tensors, parts, has_aux=True)
    (pairs, zero), transpose, (constants, indices) = vjp
    outputs = {
        **indices,
        **{at: Jet(value) for at, value in constants.items()},
        **{at: Jet(*pair) for at, pair in pairs.items()},
    }

    def pull(*adjoints: Adjoint | None) -> list[Adjoint | None]:
        (found,) = transpose(({at: _filled(adjoints[at], pairs[at]) for at in pairs}, zero))
        return [
            Adjoint(found[at][1], found[at][0]) if at in found else None
            for at in range(len(operands))
        ]

    return [outputs[at] for at in range(len(outputs))], pull


def _parts(jet: Jet) -> tuple[Tensor, Tensor]:
    if isinstance(jet.p, RankOne):  # the signs on the outputs then sketch the weight's gradient
        return jet.value, jet.p.inputs
    return jet.value, jet.p


def _rebuilt(jet: Jet, value: Tensor, p: Tensor) -> Jet:
    return Jet(value, RankOne(jet.p.outputs, p) if isinstance(jet.p, RankOne) else p)


def _filled(adjoint: Adjoint | None, parts: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    value, p = parts
    if adjoint is None:
        return torch.zeros_like(value), torch.zeros_like(p)
    return torch.zeros_like(value) if adjoint.of_value is None else adjoint.of_value, adjoint.of_p
