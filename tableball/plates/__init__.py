"""Plates: many small integrals that are independent given the outer variables, done at once.

Read the modules in this order:

- `groups` finds which elements and rows belong together, and which groups are identical.
- `cohort` cuts some groups out as a small model, and evaluates each one's log density.
  `separable` makes that quicker for the rows of a GLM.
- `frames` finds each group's mode and width, at each outer point.
- `grid` lays a trapezoid rule in those frames, and estimates its errors.
- `integrals` grows the rule until a *judge* is content. A judge turns a grid into what is wanted,
  such as log masses or moments, with their errors. `cliffs` and `hidden_modes` help it.
- `like_points` has shortcuts for log-concave groups at many outer points: frames from `guesses`,
  and draws by `rejection`.
- `block` is the `Plate` that the rest of the solver sees. It draws from grids by `drawing`, with
  the cdfs of `tabulated`. `outcomes` and `leaving_out` answer its other questions.
"""
