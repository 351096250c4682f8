"""Counts the graphs that a backend compiles. Each costs compile time in every user's process."""

from ...records import Count
from ..tasks.trial import Trial


def count_graphs(trial: Trial) -> Count | None:
    """Counts the graphs of the first calls, or returns None if the backend captures none."""
    if not trial.first_graphs:
        return None
    return Count(trial.first_graphs, trial.candidate.failed_guards())


def count_decoding_graphs(trial: Trial) -> Count | None:
    """Counts the graphs compiled after a first token, for which a user waits in mid-answer."""
    graphs = getattr(trial.side, "decoding_graphs", None)  # only generation has them
    if graphs is None or not trial.first_graphs:
        return None
    return Count(graphs)
