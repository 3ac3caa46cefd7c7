"""Variables that are jointly normal, given the rest.

- `block` is the `Gaussian` that the rest of the solver sees.
- `whitening` writes its terms as rows that are each standard normal. `compression` makes many rows
  few, and `running_triangles` does so for rows that switch at an unknown position.
- `walks`, `recurrences` and `eigenbasis` change the unknowns, where that makes the rows sparse.
  `coefficients` helps them.
- `least_squares` integrates over the unknowns, by `sparse_qr`.
- `combinations` gives the moments of linear expressions, whose family is `normal`.
- `downdates` takes observations out, and `laplace` approximates a latent field by such a block.
"""
