"""What each command does, apart from parsing its arguments. Start with `run.py`.

run.py         the phases of a run
measuring.py   its measuring phase, which session.py takes through the cases
assembling.py  the record of the whole run
action/        a run as a step of a GitHub workflow
accept/        accepting a change, or a run's figures

doctor.py, init.py, matrix.py and merge.py each hold the command of that name, and
finding_tests.py serves `init`.
"""
