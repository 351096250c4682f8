"""What the commands do, each as a list of steps. Start with `run.py`."""
