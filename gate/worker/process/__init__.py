"""A worker as a process: how it starts, talks to the controller, fails and ends.

The *controller* is the command's own process, which never imports torch.

boot.py      the script that starts a fork server or a lone worker
server.py    the fork server, and the supervisor of each worker
channel.py   a worker's connection to the controller
failures.py  turns an exception into a case's failure
clock.py     a clock that leaves out the time for which the worker was frozen
sources.py   makes the base commit's side import the base's code
usage.py     notes what a worker imports, reads and starts
lines.py     notes which of the changed lines run
forking.py   forks a process, also one that has run a model
threads.py   counts, ends and pins a process's threads
heap.py      reads glibc's heap, and fills its holes
layout.py    gives each timed process a random memory layout
"""
