"""Decide how each variable is removed, and forecast the cost, before any work is done.

- `plan` is the plan for a whole model. `parts` cuts the model up, and each part gets a `part_plan`.
- `planner` chooses a part's `roles`. `splitting` and `normalisers` deal its terms to the blocks.
- `partition` and `pieces` cut vectors whose elements need roles of their own.
- `windows` bounds the counts, with trial values from `prior_draws`.
- `plates`, `whole_plate` and `field` find plates and latent fields.
- `routes` ranks the ways to solve a part. `plate_points` and `mcmc_cost` forecast for it.
"""
