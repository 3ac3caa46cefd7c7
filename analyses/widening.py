"""Evidence can widen belief.

Before a screening test we are 99% sure that a person is healthy. A positive result leaves us much
less sure of anything. Evidence narrows belief only on average, over the results that it may have.
"""

import numpy as np

import tableball as tb
from analyses._reporting import begin, console, number_table, save, say
from models import screening

TESTS = 5

begin(__doc__)
prior = tb.solve(screening.model(), power=0)
before, after = prior["health"].entropy(), 0
table = number_table(["result"], ["its probability", "P(ill)", "entropy", "closed form"])
table.add_row("none yet", "", f"{prior['health'].pmf('ill'):.6f}", f"{before:.6f}", "")
for label, result in {"positive": 1, "negative": 0}.items():
    post = tb.solve(screening.model((result,)))
    chance, entropy = np.exp(post.log_evidence), post["health"].entropy()
    truth = screening.closed_form((result,))["health"].entropy()
    table.add_row(label, *(f"{x:.6f}" for x in (chance, post["health"].pmf("ill"), entropy, truth)))
    after += chance * entropy
console.print(table, "")
say(
    f"Positives are rare, so on average the entropy falls, from {before:.3f} to {after:.3f} nats. "
    "A run of positives has to pass through doubt on its way to a new certainty. Its divergence "
    "from the prior grows all the while."
)

paths = {
    label: tb.data_path(range(TESTS + 1), screening.model((result,) * TESTS))
    for label, result in {"all positive": 1, "all negative": 0}.items()
}
titles = {
    "entropy": "Positive tests widen belief before they narrow it",
    "kl_divergence": "Each positive test moves belief further from the prior",
}
for kind, title in titles.items():
    plot = tb.plot_entropy(paths, kind=kind)
    plot.get_target("health", {}).set(xlabel="tests taken", title="")
    save(plot, f"widening_{kind}", title)
