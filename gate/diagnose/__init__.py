"""The commands that look for the cause of a failing case.

explain.py  finds the stage and submodule at fault, with reproducer.py and profiles.py
bisect.py   finds the commit at fault, with symptoms.py to recognise the fault
"""
