"""Watches a script's optimizer steps. `protocol/steps.py` defines *leader* and *follower*.

steps        hooks the optimizers, and gathers what led to each step
models       finds the script's modules, and names their tensors
readings     hashes each tensor, leaves it for a follower, or compares it with the leader's
batches      describes what a forward pass was given
randomness   keeps dropout and evaluation from making two runs differ
stopping     ends the command after its last step
checkpoints  keeps the command from overwriting the user's files
"""
