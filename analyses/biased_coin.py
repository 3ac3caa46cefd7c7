"""The biased coin.

One coin is fair and the other lands heads 80% of the time. We pick one at even odds. Each head
multiplies the odds that it is the biased one by 0.8 / 0.5.
"""

import tableball as tb
from analyses._reporting import begin, compare, save, say
from models import biased_coin, two_coins

begin(__doc__)
steps = {"H" * n: {"tosses": n, "heads": n} for n in (1, 2, 3)}
plot = compare(two_coins, steps).plot(prior=tb.solve(two_coins.model(), power=0))
save(plot, "two_coins", "Which coin? Exact bars, MCMC dots")

one_head = two_coins.model(tosses=1, heads=1)
another = {"tosses": 1, "heads": 1}
one_by_one = tb.solve(one_head).update(another).update(another)
cubed = tb.solve(one_head, power=3)
say(
    f"Three heads taken one by one give P(biased) = {one_by_one['coin'].pmf(1):.6f}, "
    f"and one head at power 3 gives {cubed['coin'].pmf(1):.6f}."
)

say("Now any bias is possible, and 70% land heads. Ten times the tosses leave a third the width.")
runs = (biased_coin.TOSSES * repeats for repeats in (1, 10, 100))
steps = {f"{len(run):,} tosses": {"tosses": run} for run in runs}
plot = compare(biased_coin, steps).plot(prior=tb.solve(biased_coin.model(), power=0), kind="ridge")
save(plot, "biased_coin", "An unknown bias: exact curves over MCMC draws")
