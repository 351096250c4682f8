"""Decision rules over recorded pairs. Each says whether it blocks."""

import statistics

from scipy import stats as scipy_stats

from gate import stats
from gate.records import DEFAULT_TIMING_BUDGET


def ours(pairs, scale, threshold):
    """The answer, the number of pairs that it took, and their seconds."""
    ratios, seconds, clear = [], 0.0, False
    for pair in pairs:
        if not stats.keep_sampling(len(ratios), clear, seconds > DEFAULT_TIMING_BUDGET):
            break
        ratios.append(scale * pair["ratio"])
        seconds += pair["seconds"]
        clear = len(ratios) in stats.LOOKS and stats.is_clear(stats.estimate(ratios, 1), threshold)
    return stats.answer(stats.estimate(ratios, 1), threshold), len(ratios), seconds


def pytest_benchmark(stored, new, threshold):
    """`--benchmark-compare-fail=median:5%`."""
    return statistics.median(new) > statistics.median(stored) * (1 + threshold)


def pyperf(stored, new, threshold):
    """`compare_to`: slower, by a two-sample t-test at 95%."""
    test = scipy_stats.ttest_ind(new, stored)
    return test.pvalue < 0.05 and test.statistic > 0


def asv(stored, new, threshold):
    """`asv continuous`: a factor of 1.1, and Mann-Whitney's p below 0.002."""
    is_slower = statistics.median(new) > statistics.median(stored) * 1.1
    return is_slower and scipy_stats.mannwhitneyu(new, stored).pvalue < 0.002


PEERS = (pytest_benchmark, pyperf, asv)
