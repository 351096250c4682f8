"""Starts, watches and ends worker processes, from the controller's side.

launch.py        all that it takes to start a worker, and the retries of a start
worker.py        one running worker: its orders, its limits and its end
inbox.py         reads what a worker says
server.py        the fork servers, which import torch once and fork each worker
probe.py         launches for a question outside any run
environment.py   the Python and the environment variables that workers get
install.py       installs the user's requirements into those Pythons
memory_guard.py  how much memory is left, and which worker holds too much
logs.py          each case's log
trees.py         finds and kills a process with its descendants
"""
