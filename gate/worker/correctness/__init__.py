"""The correctness check: compares a backend with eager, and finds whose fault a difference is.

checker.py          The check as a whole. Start here.
evidence.py         Finds results on which two sides could agree without proving anything.
reruns.py           Runs eager again, also in a wider dtype.
compare.py          Walks two recordings, and asks a rule whether each pair of tensors is close.
exact.py            Finds the differences that no tolerance excuses.
tolerance.py        The rule for a backend against eager.
rules.py            Looks up the spec's rule and tolerance for a tensor.
eager_rounding.py   Allows for eager's own rounding error.
ties.py             Allows for near ties that rounding decides.
similarity.py       Top-k agreement, KL divergence and cosine, for models that are meant to differ.
closeness.py        Measures the error between two tensors.
scales.py           Estimates the sizes that errors are relative to.
quality.py          Scores a model on the user's examples.
decoding.py         Checks that a model that generates agrees with itself.
decoding_checks.py  Lists the ways to decode that must agree.
trace.py            Finds the submodule in which a difference starts.
"""

from .checker import Checker
from .evidence import nan_failure
from .rules import Rules

__all__ = ["Checker", "Rules", "nan_failure"]
