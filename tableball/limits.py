"""The tolerances that answers are held to, and the budgets of time and memory.

An *operation* is one array element computed at one point, and takes about a nanosecond and a half.
A *cell* is one stored float or index. A method's own thresholds stay beside it.
"""

# Tolerances, in posterior standard deviations or in probability.
FINE_TOLERANCE = 1e-6  # in one or two dimensions, where points are cheap
COARSE_TOLERANCE = 1e-4  # in more, which is still far below the noise of a million draws
FINE_DIMENSIONS = 2

# The usual standard error on the importance route. A 5% quantile of 45,000 draws has this error.
DEFAULT_TOLERANCE = 0.01
# `sample` holds the bias of so many draws to that tolerance; for more, it falls as 1/√draws.
USUAL_DRAWS = 4_000
MAX_PARETO_K = 0.7  # of the importance ratios. Past it, no practical number of points is enough

# Dimensions, on the importance route.
MAX_SAMPLED_DIMENSIONS = 150  # besides a field's. Newton's method takes their square in points
MAX_FIELD_DIMENSIONS = 2_000  # in all. The error of a normal approximation grows with each

# Memory.
MEMORY_BYTES = 1_600_000_000  # with Python and PyMC loaded, a process then stays within 2 GB

SAMPLE_COPIES = 4  # of the weighted points or their values, which are held at once

# Time.
MAX_OPERATIONS = 4e10  # in one integral or sum, which is about a minute
MAX_SAMPLED_OPERATIONS = 10 * MAX_OPERATIONS  # it shows its progress, and MCMC would take longer
QUICK_OPERATIONS = 2e7  # quadrature that needs no more is used even where sampling is allowed
SUMMARY_OPERATIONS = 3e8  # for the marginals of a summary, beside a share of the solve's cost
SUMMARY_DRAW_OPERATIONS = 2e8  # to draw what those leave out, and as many to sum the draws up
SORTING_OPERATIONS = 60  # for each value
MAX_POINTS = 20_000_000  # in one integral, however cheap each is
# Of one lattice, by its number of dimensions. A density that needs more is not smooth.
MAX_LATTICE_NODES = {2: 100_000, 3: 1_500_000, 4: 3_000_000}
MAX_SCAN_OPERATIONS = MAX_OPERATIONS / 8  # the density is then evaluated in each cell several times
MAX_SCAN_CELLS = 1_000_000  # in the scan for narrow peaks, which holds them all at once
MAX_MOMENT_VALUES = MAX_OPERATIONS / 20  # elements times nodes; each takes about 20 operations
MAX_SEPARATE_TILTS = 64  # elements that are integrated one by one, to learn which of them diverge
MAX_LEVEL_OPERATIONS = 2e7  # to score one level's draws in subset simulation, for each move
MAX_PIECES = 32  # of a vector, which are solved one at a time. More would be slower than MCMC

# Discrete variables.
MAX_JOINT_STATES = 2_000_000  # of the enumerated variables, each of which costs a whole density
MAX_WINDOW_VALUES = 2**24  # of an unbounded count, over all its elements: 128 MB for one array
MAX_TABLE_CELLS = 200_000_000  # in all the tables. It bounds the time, as they need not be held
MAX_BOUNDED_LENGTH = 2**62  # of a bounded variable's range, whose length must be a 64-bit integer
MAX_PATH_STATES = 100_000  # of one variable along a path, which stores them all at every step

# Reading a model.
MAX_SCAN_OP_STEPS = 20_000  # of a PyTensor scan, which is unrolled into a node for each step
MAX_LINKS = 50_000_000  # between an operation's inputs and outputs, which are held as a matrix


def tolerance(dimensions: int) -> float:
    """Return the error that is allowed in an integral over so many dimensions."""
    return FINE_TOLERANCE if dimensions <= FINE_DIMENSIONS else COARSE_TOLERANCE
