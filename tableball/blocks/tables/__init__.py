"""Discrete variables, summed out exactly by bucket elimination.

Each element of a discrete variable is a *vertex* of a graph. Each element of a term of the log
density is a *table* of logs, with an axis for each vertex that it depends on. Those vertices are
the table's *scope*, and are neighbours in the graph.

- `running_sums` rewrites long sums, whose tables would be too large.
- `tabulation` evaluates the terms into tables.
- `stacks` finds the connected components of the graph, and stacks those that are alike.
- `ordering` chooses the order in which a component's vertices are summed out.
- `buckets` sums them out, and `products` has the arithmetic within one bucket.
- `scaling` lets that be done in plain probabilities, where it is safe.
- `factor_graph` puts these together, within the memory budget.
- `block` answers the questions of the block contract, and `query` those about an expression.
"""
