# %% [markdown]
# (claims)=
# # The paper's claims, and our verdicts
#
# This page lists what {cite:t}`lemirepaquin2026` claim and what we found. Figure and table numbers are
# the paper's.
#
# ## The theory
#
# We worked from a damaged text copy of the paper, and rebuilt each formula from its proof. The verdicts
# are about the results as we reconstructed them. The [index of results](../book/results.md) links to each.
#
# | claim | verdict | where |
# | --- | --- | --- |
# | The theorems, propositions, lemmas and corollaries of sections 3 to 8 | They hold | {ref}`notes-on-the-paper` |
# | Remark 7.11, on bounded noise | Its Jacobian half holds. Its Hessian half needs a further factor | {ref}`notes-bounded-noise` |
# | Figure 1: the bound for bounded losses is the smaller one | Reproduced, except on very small balls | {ref}`comparing-bounds` |
# | Figure 2: it beats the Rademacher bound at moderate radii | Reproduced as printed. With tight constants in both, little of the lead is left | {ref}`comparing-bounds` |
# | Remark 9.3: JH needs no labels | True by its definition | {ref}`why-it-helps` |
#
# ## The experiments
#
# Each verdict below is computed from the records that ship with `pacutils`, by
# {ref}`one rule <verdict-rule>`. It is given for the last epoch, as in the paper, and with every arm
# stopped at its best validation epoch. Beside it is the difference that it rests on, in points of test
# accuracy, with its interval. The `desk` scale is a quarter of a JPEG copy of CIFAR-10, at
# 16×16, with a narrow network, and these experiments use no augmentation. A verdict there does not show what
# happens at the paper's own scale. † marks one that rests on a value selected at an end of its grid.

# %% tags=["hide-input"]
from IPython.display import Markdown

from pacutils.experiments import shipped_results
from pacutils.experiments.claims import paper, verdict_table

clean = shipped_results("batch-size")

# %% [markdown]
# ### Figure 3: batch size
#
# The evidence is in {ref}`batch-size`. Here and in Figure 4, the claims that are not tested are about the
# long schedule, which we did not tune.

# %% tags=["hide-input"]
Markdown(verdict_table(paper.figure_3(clean), clean))

# %% [markdown]
# ### Figure 4: label noise
#
# The evidence is in {ref}`label-noise`.

# %% tags=["hide-input"]
noisy = shipped_results("label-noise")
Markdown(verdict_table(paper.figure_4(noisy, clean), noisy))

# %% [markdown]
# ### Figure 5: the choice of weights
#
# The evidence is in {ref}`which-weights`.

# %% tags=["hide-input"]
weights = shipped_results("weights")
Markdown(verdict_table(paper.figure_5(weights), weights))

# %% [markdown]
# ### Table 1: the estimator's settings
#
# The evidence is in {ref}`batch-size`. Our rows use the jet. All hold one strength, so they are no fair
# test of one row against another.

# %% tags=["hide-input"]
estimators = shipped_results("estimator-settings")
Markdown(verdict_table(paper.table_1(estimators), estimators))

# %% [markdown]
# ### Remark 9.2: a norm penalty
#
# The evidence is in {ref}`why-it-helps`.

# %% tags=["hide-input"]
controls = shipped_results("controls")
Markdown(verdict_table([paper.remark_9_2(controls)], controls))

# %% [markdown]
# The paper claims a gain over plain training. It makes no claim about weight decay, SAM or augmentation.
# {ref}`worth-it` asks about those.
