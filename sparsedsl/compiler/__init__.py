"""From terms to the normal form that solvers read.

These are the names in `plan.rewrites`:

- halve symmetric matrices: only the upper triangle is solved for.
- eliminate defined variables: a variable that one equality gives is replaced, unless that would fill a matrix in or
  lose its exact zeros. So a factor model's risk stays factored.
- remove slacks: a variable that has a cost and only bounds other things becomes a hinge, a magnitude, a norm or the
  term that it bounds.
- find the loss: in a model with no loss, squares or magnitudes of a residual become one.
- square a residual's norm, square a bounded norm: a residual's 2-norm is solved through the squared loss, with a search
  on its length or on the bound's price.
- bound by cones: a budget becomes a set, beside a linear term or for `interior`.
- standardise: solves on a scaled view of X, without a copy.
- merge norms: any number of norms over index sets become one family of groups.
- fold into L1: 1-norms of groups, and groups of one entry, become weighted magnitudes.
- fold ridge: squares join the loss's quadratic.
- intersect bounds: boxes, sign limits and infinite weights become one box.
- compose proxes: L1, bounds and nested groups are applied in turn, where that is exact.
- recognise a graph: a matrix under L1 whose rows are differences or sums of two entries becomes a graph.
- recognise a joint graph: 2-norms of the differences of rows become `Fused(joint=True)`.
- recognise an order: constraints that each compare two entries become chains, as under `Monotone`.
- recognise simplices: many non-negative columns or rows that each add up to 1 become a `Simplex`.
- unfold latent groups: a `LatentGroupNorm` becomes disjoint groups, on a view of X with repeated columns.
- stack losses: several losses become one, over their stacked predictions, with each task's columns centred beside its
  intercept. A loss that is written twice counts once, with both weights.
- price budgets: a bounded term joins the objective, and a search finds its multiplier.
- split independent blocks: sets of variables that share nothing are solved apart.
- reweight: a concave penalty becomes a sequence of weighted norms.
- majorise: a loss that is not convex becomes a sequence of convex upper bounds.
"""
