"""The adjoint estimator: one derivative is carried forwards, and two are carried back.

With p the derivative of the scores f along a probe u, and s a sign for each score, let S = s·p.
Its gradient in u is Jᵀs, and its gradient in the weights is (s·H)u. Their squared norms estimate J
and H. Those are the paper's products, but here each example keeps its own, which removes the
noise of the cross terms. The steps are the jet's, so the same models are covered.

``pullbacks`` carries the derivatives of S back through any step, and ``sketch`` through the plain
layers that hold most of the weights, whose shapes ``geometry`` knows. ``steps`` chooses between
them, and ``program`` runs both passes.
"""

from pacutils.regularizer.adjoint.program import AdjointProgram

__all__ = ["AdjointProgram"]
