"""What outlives a run: the baseline, results, reports and the journal."""
