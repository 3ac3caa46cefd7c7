"""Price's lottery.

Ten blanks are drawn for each prize. Do the odds really lie between 9:1 and 11:1, so that the
prize rate p is between 1/12 and 1/10? The ratio never changes, but our confidence in it does.
"""

from analyses._reporting import begin, compare, save, say
from models import price_lottery
from models.price_lottery import PRICES_RANGE

begin(__doc__)
steps = {f"{11 * n:,} tickets": {"tickets": 11 * n, "prizes": n} for n in (1, 10, 100, 1000)}
lottery = compare(price_lottery, steps, between=PRICES_RANGE)

first, *_, last = (post["p"].between(*PRICES_RANGE) for post in lottery.exact.values())
say(
    f"The probability grows from {first:.1%} to {last:.1%}. "
    "Price, working by hand, could show only that the last exceeds 97.4%."
)

plot = lottery.plot(kind="ridge", between=PRICES_RANGE)
plot.get_target("p", {}).set_xlabel("prize rate p, with 1/12 < p < 1/10 shaded")
save(plot, "price_lottery", "Price's lottery: exact curves over MCMC draws")
