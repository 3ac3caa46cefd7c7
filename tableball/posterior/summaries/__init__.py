"""The summary of a posterior: figures from marginals where those are quick, and else from draws.

- `table` chooses between the two, figure by figure, under one `budget` of operations.
- `draws` makes the draws, and `estimates` fills in the missing figures from them.
- `existence` decides whether there is a mean or an sd for the draws to estimate.
- `notebook` shows the result.
"""
