"""Stand-ins for the tools that torchgate replaces.

`checks/` does the job of the CSV check scripts of PyTorch's benchmarks, and `sweeps/` that of
`bench_run`, which runs a script over many values.
"""
