"""A 95% interval for a mean of paired differences, when pairs share architectures and seeds."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from scipy.special import stdtrit


def clustered_interval(
    differences: Sequence[float], factors: Sequence[Sequence[Hashable]], bound: float
) -> tuple[float, float] | None:
    """Returns the interval for the mean of `differences`, none of which lies further than `bound` from zero.

    Each factor names every difference's cluster. A factor with one cluster adds nothing, so the interval then holds
    for that cluster alone. With no factor that has two, there is no interval.
    """
    clusterings = [clusters for names in factors if len(clusters := _clusters(differences, names)) > 1]
    if not clusterings:
        return None
    mean = math.fsum(differences) / len(differences)
    if any(differences):
        # Adding the factors' variances counts the pairs' own noise twice, which errs on the wide side.
        reach = math.hypot(*(_reach(clusters, mean) for clusters in clusterings))
    else:
        # Clopper and Pearson's limit on the share of clusters that would differ, given that none did.
        reach = bound * (1 - 0.025 ** (1 / max(map(len, clusterings))))
    return max(-bound, mean - reach), min(bound, mean + reach)


def _clusters(differences: Sequence[float], names: Sequence[Hashable]) -> list[list[float]]:
    clusters = defaultdict(list)
    for name, difference in zip(names, differences, strict=True):
        clusters[name].append(difference)
    return list(clusters.values())


def _reach(clusters: list[list[float]], mean: float) -> float:
    """Returns Student's half-width, from the jackknife that leaves out one cluster at a time."""
    count, size = len(clusters), sum(map(len, clusters))
    shifts = ((mean * len(cluster) - math.fsum(cluster)) / (size - len(cluster)) for cluster in clusters)
    error = math.sqrt((count - 1) / count * math.fsum(shift**2 for shift in shifts))
    # Clusters that agree exactly don't make the mean certain: allow for one more that shows no difference.
    error = max(error, abs(mean) / count)
    # Where nearly nothing learns, only the few clusters that show a difference say anything of its spread.
    freedom = max(1, sum(map(any, clusters)) - 1)
    return float(stdtrit(freedom, 0.975)) * error
