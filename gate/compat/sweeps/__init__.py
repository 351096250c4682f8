"""A sweep runs a script once for each combination of its options' values, as `bench_run` does.

`configs.py` makes the combinations, `runs.py` runs them, and `machine.py` describes the machine.
"""
