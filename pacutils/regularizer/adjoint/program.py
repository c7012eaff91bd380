"""Running a jet's program forwards with one probe, and then backwards."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from pacutils.regularizer.adjoint import fused
from pacutils.regularizer.adjoint.geometry import geometry_of
from pacutils.regularizer.adjoint.pullbacks import (
    Adjoint,
    Pullback,
    by_autograd,
    elementwise,
    moves,
)
from pacutils.regularizer.adjoint.sketch import sketched
from pacutils.regularizer.calls import Function
from pacutils.regularizer.derivatives import sum_of_squares
from pacutils.regularizer.jet import layers
from pacutils.regularizer.jet.affine import Layer
from pacutils.regularizer.jet.algebra import Jet, lift
from pacutils.regularizer.jet.fused import can_fuse
from pacutils.regularizer.jet.probes import RankOne
from pacutils.regularizer.jet.program import Program, Step
from pacutils.regularizer.jet.rules import ELEMENTWISE
from pacutils.regularizer.trace import Slot, leaves

#: The forward pass gives an estimate of J for free. It is independent of the other, and has five
#: to nine times its variance on the paper's networks.
FORWARD_SHARE = 1 / 7

#: A step's outputs, its pullback, and the slots of the operands that the pullback speaks of.
Passage = tuple[list[Any], Pullback, Sequence[Slot | None]]


class AdjointProgram:
    """Estimates of J and H at the cost of the jet's four convolutions for each of the model's."""

    def __init__(self, program: Program, score_count: int) -> None:
        self.program, self.score_count = program, score_count
        self.like, self.input_shape = program.like, program.input_shape
        self.draws_random_numbers = program.draws_random_numbers
        self.signs_per_direction = program.signs_per_direction + score_count
        self.operands = [list(leaves((step.args, step.kwargs), Slot)) for step in program.steps]
        uses = Counter(slot.index for slots in self.operands for slot in slots)
        # The sketches of a weight's several uses could not be added to its other adjoints.
        self.sketchable = {
            each.slot
            for each in program.coordinates.values()
            if each.examples and uses[each.slot] == 1
        }

    def terms(self, x: Tensor, signs: Tensor, with_hessian: bool) -> tuple[Tensor, Tensor]:
        """Unbiased estimates of J and H, from signs of shape probes × 2 × signs per direction.

        The first row of a pair is the probe. The second holds the sketches' signs, laid out like a
        probe, and then those of the scores.
        """
        forward, first, second = [], [], []
        for pair in signs.unbind():
            on_scores = pair[1, -self.score_count :].reshape(len(x), -1)
            p, adjoints = self.sweep(x, pair[0], pair[1], on_scores)
            forward.append(p)
            first += [adjoint.of_p for adjoint in adjoints.values()]
            second += [adjoint.of_value for adjoint in adjoints.values() if with_hessian]
        jacobian = sum_of_squares(first, self.like).lerp(
            sum_of_squares(forward, self.like), FORWARD_SHARE
        )
        count = len(signs) * len(x)
        return jacobian / count, sum_of_squares(second, self.like) / count

    def sweep(
        self, x: Tensor, u: Tensor, sketch_signs: Tensor, on_scores: Tensor
    ) -> tuple[Tensor, dict[str, Adjoint]]:
        """The scores' derivative along ``u``, and the weights' adjoints by name."""
        values, sketches = self.program.start(x, u, None), self.program.directions(sketch_signs)
        tape = []
        for step, operands in zip(self.program.steps, self.operands, strict=True):
            passage = self._pass(step, operands, values, sketches)
            if passage is None:
                step.run(values)
            else:
                step.store(passage[0], values)
                tape.append((step.outputs, *passage[1:]))
        p = values[self.program.output].p
        adjoints = {self.program.output: Adjoint(on_scores.to(p.dtype), None)}
        for outputs, pull, slots in reversed(tape):
            known = [adjoints.pop(slot, None) for slot in outputs]
            if any(adjoint is not None for adjoint in known):
                for slot, adjoint in zip(slots, pull(*known), strict=True):
                    if slot is not None and adjoint is not None:
                        earlier = adjoints.get(slot.index)
                        adjoints[slot.index] = adjoint if earlier is None else earlier + adjoint
        coordinates = self.program.coordinates.items()
        return p, {name: adjoints[each.slot] for name, each in coordinates if each.slot in adjoints}

    def _pass(
        self, step: Step, slots: list[Slot], values: dict[int, Any], sketches: dict[int, Any]
    ) -> Passage | None:
        """Run a step that the probe reaches. Return None for any other."""
        operands = [values[slot.index] for slot in slots]
        args, kwargs = step.arguments(values)
        if not any(moves(operand) for operand in operands):
            return None
        if step.rule is layers.affine:
            layer, *jets = args[0], *map(lift, args[1:])
            value = layer(*(jet.value for jet in jets))
            return self._layer(layer, jets, value, step.args[1:], sketches)
        if step.rule is layers.folded_affine:
            *jets, value = layers.fold(*args)
            return self._layer(args[0], jets, value, (step.args[1], *step.args[-1]), sketches)
        if step.rule is layers.effective_batch_norm:
            jets = layers.own_scale_and_shift(*args)
            return *by_autograd(layers.per_channel, jets), (step.args[0], *step.args[-1])
        if step.function is None:  # it takes only a shape from its operand
            return None
        if step.function in ELEMENTWISE and len(slots) == 1:
            return *_activation(step.function, *args, **kwargs), slots
        return *by_autograd(partial(_on_operands, step, slots), operands), slots

    def _layer(
        self,
        layer: Layer,
        jets: list[Jet],
        value: Tensor,
        slots: Sequence[Any],
        sketches: dict[int, Any],
    ) -> Passage:
        a, weight, bias = jets
        own = all(slots[at].index in self.sketchable for at in (1, 2) if moves(jets[at]))
        own = own and isinstance(weight.p, RankOne)
        if own and (geometry := geometry_of(layer, a.value, weight.value, value)):
            pull = sketched(geometry, a, weight, bias, sketches[slots[1].index].outputs)
            return [layers.affine_jet(layer, a, weight, bias, value)], pull, slots
        # A layer's derivatives do not depend on its bias's value, which a fold does not compute.
        channels = value.shape[layer.channel_axis(value)]
        operands = a, weight, Jet(value.new_zeros(channels), bias.p)
        (jet,), pull = by_autograd(partial(layers.affine, layer), operands)
        return [Jet(value, jet.p)], pull, slots


def _activation(
    function: Function, input: Jet, *args: Any, **kwargs: Any
) -> tuple[list[Any], Pullback]:
    kwargs.pop("inplace", None)
    if function is F.softplus and args in ((), (1, 20)) and not kwargs and can_fuse(input.value):
        return fused.softplus(input)
    return elementwise(input, ELEMENTWISE[function](input.value, *args, **kwargs))


def _on_operands(step: Step, slots: list[Slot], *operands: Any) -> Any:
    values = {slot.index: operand for slot, operand in zip(slots, operands, strict=True)}
    args, kwargs = step.arguments(values)
    return step.rule(*args, **kwargs)
