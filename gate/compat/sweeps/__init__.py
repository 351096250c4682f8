"""A script over many values, as in `bench_run`."""
