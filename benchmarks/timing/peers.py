"""Other tools' decision rules. Each says whether it blocks."""

import statistics

from scipy import stats as scipy_stats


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


RULES = (pytest_benchmark, pyperf, asv)
