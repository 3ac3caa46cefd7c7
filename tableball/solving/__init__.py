"""Carry out a plan: collapse the blocks, and integrate over what is left.

- `solution` solves a whole model, and `solve` one `part`, with its fallbacks.
- `coordinates` and `bounds` map free coordinates onto the region where the variables can lie.
- `search_aids`, `breaks` and `sampling_aids` tell the integrators what the model's form shows.
- `truncation` widens the windows of counts, and `diagnosis` names the cause of a failure.
- `drawing`, `weighted_draws` and `absorbing` make draws and updates from a solution.
"""
