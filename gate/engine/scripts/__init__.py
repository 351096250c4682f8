"""Measures a script: a user's program that prints its own metrics.

sampler.py  gathers one case's measurement, from runs on the working tree and the base
process.py  runs a script once
output.py   finds the metrics in what it prints
"""
