"""The way back through a plain layer, with a sketch of each example's gradient in its weight.

Forming that gradient would cost as much as the layer does, three times over. So the output
channels are first added up, with random signs, into a few. That keeps the expected squared norm.
"""

import torch
from torch import Tensor

from pacutils.regularizer.adjoint.geometry import Dense
from pacutils.regularizer.adjoint.pullbacks import Adjoint, Pullback, moves
from pacutils.regularizer.jet.algebra import Jet, total

#: Four would take a sixth off the variance on a narrow network, and add a tenth to the time.
SKETCH_CHANNELS = 2
#: Where an example has one position, a sketch costs next to nothing.
DENSE_SKETCH_CHANNELS = 16


def sketched(
    geometry: Dense, a: Jet, weight: Jet, bias: Jet, signs: Tensor, with_hessian: bool
) -> Pullback:
    """The pullback of z = W a + b. ``signs`` has one for each example and output channel.

    With d and e the adjoints of z's derivative and value, and U the direction of W, those of a are
    Wᵀd and Wᵀe + Uᵀd. Those of W are d ⊗ a and e ⊗ a + d ⊗ a.p.
    """

    def of_weight(d: Tensor, e: Tensor | None) -> Adjoint:
        if not moves(a) and weight.value.shape[1] <= 2 * SKETCH_CHANNELS:
            patches = geometry.patches(a.value)  # an image has so few channels that this is cheaper
            return Adjoint(patches @ d, None if e is None else patches @ e)
        inputs = geometry.rows(a.value)
        is_dense = inputs.shape[1] == 1 and weight.value.ndim == 2
        count = DENSE_SKETCH_CHANNELS if is_dense else SKETCH_CHANNELS
        channels = torch.arange(signs.shape[1], device=signs.device).unsqueeze(1)
        sketch = signs.unsqueeze(2) * (channels % count == channels[:count].T)
        d_sketch = geometry.spread(d @ sketch)
        through_value = None if e is None else geometry.spread(e @ sketch) @ inputs
        through_p = d_sketch @ geometry.rows(a.p) if moves(a) and with_hessian else None
        return Adjoint(d_sketch @ inputs, total(through_value, through_p))

    def of_input(adjoint: Adjoint, d: Tensor) -> Adjoint:
        of_p = geometry.transpose(adjoint.of_p, weight.value)
        if not with_hessian:
            return Adjoint(of_p, None)
        along = geometry.spread(d @ weight.p.outputs.unsqueeze(2)).mT
        kernels = weight.p.inputs.reshape(len(d), weight.value.shape[1], -1).mT
        if adjoint.of_value is None:
            rows = along @ kernels
        else:
            through_weight = geometry.rows(geometry.transpose(adjoint.of_value, weight.value))
            rows = torch.baddbmm(through_weight, along, kernels)
        return Adjoint(of_p, geometry.from_rows(rows, a.value))

    def pull(adjoint: Adjoint) -> list[Adjoint | None]:
        d = geometry.rows(adjoint.of_p)
        e = None if adjoint.of_value is None else geometry.rows(adjoint.of_value)
        return [
            of_input(adjoint, d) if moves(a) else None,
            of_weight(d, e),
            Adjoint(d.sum(1), None if e is None else e.sum(1)) if moves(bias) else None,
        ]

    return pull
