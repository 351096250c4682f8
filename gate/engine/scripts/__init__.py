"""Measures a script: a user's own command, such as a test suite, a training run or a benchmark.

sampler.py       gathers one case's measurement: its results once, and its metrics as needed
suite.py         compares the results of tests, or of a plain script, with the base's
reached.py       tells which tests the base has to run
reruns.py        runs those that differ again, and has them examined
divergences.py   groups them by their cause
training.py      compares optimizer steps with the base's, or with another entry's
metrics.py       takes one sample of its metrics
side.py          runs the command as one commit has it, under the watcher in `worker/scripts/`
command_line.py  which Python and variables that takes
failure.py       says why a run failed
events.py        reads what the watcher wrote
process.py       runs any command once
output.py        finds the metrics in what it prints
"""
