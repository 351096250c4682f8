"""Runs cases: schedules them, starts workers, and takes samples until each is decided.

Inside, all that waits is a coroutine on one asyncio loop. What other folders call is synchronous.

runner.py      the entry point, which measures one case or many
plan.py        what a caller tells the runner about the run and each case
sides.py       turns a plan into what it takes to start this tree's and the base's processes
schedule.py    which cases run side by side, and when each may start
machine.py     gives one case the machine alone for a timing, and keeps each case's clock
event_loop.py  runs a coroutine for a synchronous caller, and waits for file descriptors
cards.py       which case gets which CUDA card
cuda_driver.py asks CUDA's driver which cards there are
provenance.py  whether each side ran its own tree's code
environments/  gives the base a Python with what its own commit asks for
models/        measures a model
scripts/       measures a script
workers/       starts, watches and ends worker processes
"""
