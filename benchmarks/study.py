"""How often the reader study's tests find a difference among four equally good methods. The readers are simulated.

Two readers rank 50 cases, with ties. On each case they share the methods' luck, and add noise of their own.
"""

import numpy as np
from harness import show
from scipy import stats

from tellwhy.study import statistics

STUDIES = 4000


def p_values(rng: np.random.Generator) -> dict[str, float]:
    ranks = stats.rankdata(np.round(rng.normal(size=(50, 1, 4)) + 0.7 * rng.normal(size=(50, 2, 4))), axis=-1)
    means = statistics.case_means(ranks)
    pairs = statistics.pairs(means, list("abcd"))
    return {
        "friedman": statistics.friedman(means)["p"],
        "one_pair": pairs[0]["p"],
        "any_pair_after_holm": min(pair["p_holm"] for pair in pairs),
        "friedman_with_readers_pooled": statistics.friedman(ranks.reshape(100, 4))["p"],
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    studies = [p_values(rng) for _ in range(STUDIES)]
    show("rejected at 5%", **{test: np.mean([study[test] < 0.05 for study in studies]) for test in studies[0]})
