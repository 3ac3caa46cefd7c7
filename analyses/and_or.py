"""AND against OR.

Condition A asks for x near -1, and B for x near 2. If both hold, their likelihoods multiply, so
their logs add: this is how composable diffusion models read "A AND B". If we do not know which
one holds, the posterior is a mixture.
"""

import tableball as tb
from analyses._reporting import begin, compare, save, say
from models import two_conditions

begin(__doc__)
steps = {
    "A": {"conditions": ("A",)},
    "B": {"conditions": ("B",)},
    "A AND B": {"all_hold": True},
    "A OR B": {"all_hold": False},
}
beliefs = compare(two_conditions, steps)

middle = (0, 1)
chances = {label: post["x"].between(*middle) for label, post in beliefs.exact.items()}
say(
    "AND settles on a compromise that neither condition favours: x lies between 0 and 1 with "
    f"probability {chances['A AND B']:.1%}, against {chances['A']:.1%} under A and "
    f"{chances['B']:.1%} under B. OR keeps both modes, and gives {chances['A OR B']:.1%}. "
    "Its mode at A is the higher, because the prior makes A the easier to meet."
)
plot = beliefs.plot(tb.solve(two_conditions.model(), power=0), kind="ridge", between=middle)
save(plot, "and_or", "AND multiplies, OR mixes: exact curves over MCMC draws")
