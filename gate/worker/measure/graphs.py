"""The graphs that the samples take. Each costs compile time in every process of the user's."""

from ...records import Count
from ..tasks.trial import Trial


def count_graphs(trial: Trial) -> Count | None:
    if not trial.first_graphs:
        return None
    return Count(trial.first_graphs, trial.candidate.failed_guards())


def count_decoding_graphs(trial: Trial) -> Count | None:
    """A user waits for each of them in the middle of an answer."""
    graphs = getattr(trial.side, "decoding_graphs", None)
    return Count(graphs) if graphs is not None and trial.first_graphs else None
