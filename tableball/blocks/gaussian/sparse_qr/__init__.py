"""Multifrontal sparse QR, for a batch of least-squares problems that share one sparsity pattern.

Each row of the matrix says that a·x + c is standard normal, with the constant c in an extra, last
column. Working with the rows, and not with the precision matrix that is their square, keeps twice
the digits when scales differ widely, as they do in the neck of a funnel.

To eliminate an unknown, the *pivot*, all the rows that hold it are copied into a small dense
matrix, its *front*, which is made triangular. The top row of the result is a row of the factor R.
The others, the *contribution block*, no longer hold the pivot, and wait for a later front.

Pivots that share no row are eliminated together, in one vectorised *round*. So the groups of a
hierarchy take one round, and a chain takes a number of rounds that grows as the log of its length.

- `ordering` chooses each round's pivots.
- `sweep` chooses them for a wide band, where each round is one front with several pivots.
- `symbolic` works out from the pattern alone where every value will go.
- `numeric` computes R for a batch of values, and solves with it.
- `variances` gives the variances of linear combinations of the unknowns.

See Davis (2011), "Algorithm 915, SuiteSparseQR: Multifrontal multithreaded rank-revealing sparse
QR factorization".
"""
