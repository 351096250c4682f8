"""Helpers for the operating system, which know nothing of models.

files.py      reading within limits, atomic writes, locks and scratch folders
text.py       a user's file as text
masking.py    keeping secrets out of all output
host.py       the processor and its cores
processes.py  ending all that a process started
modules.py    which Python files import which
"""
