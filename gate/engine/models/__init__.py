"""Measures a model: its check against eager, its comparison with the base, and a fault's cause.

sampler.py     gathers one case's measurement, from each side's first worker and further samples
warm.py        keeps each side's worker loaded between samples
timer.py       takes one timing sample
interleave.py  the sizes and the order of the blocks in a sample
pinning.py     gives all sides of a sample the same cores
scorer.py      has each side score the same examples, for `quality`
results.py     compares the model's results with the base's
unchanged.py   finds out whether a change leaves a case untouched
causes.py      adds what helps to understand a failure
stages.py      finds the backend's stage that introduces a fault
"""
