"""All that needs torch. It runs in the user's Python, where torchgate need not be installed.

process/      how a worker starts, talks and ends
tasks/        the jobs that a worker can be given
model/        factories, samples, copies of a model, and recordings of its calls
workloads/    how a model runs: inference, training or generation
backends/     through what it runs, such as a compiler or an exporter
devices/      where it runs
correctness/  compares a backend's results with eager's
changes/      compares this commit's results with the base commit's
measure/      time, memory and counts
lookup.py     imports the code that the tables in `catalog/` name
"""
