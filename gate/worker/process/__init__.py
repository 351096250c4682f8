"""A worker as a process: how it starts, talks, fails and ends."""
