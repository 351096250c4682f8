"""Watches a script's optimizer steps. `protocol/steps.py` defines *leader* and *follower*.

steps        starts the rest, and reads what each update gets and does
passes       notes the forward and backward passes, and the evaluations
record       keeps what has been seen of a step, and writes it
optimizers   sees each optimizer just before and after its update
models       finds the script's modules, and names their tensors
averages     finds copies of the weights outside modules
shards       reads and writes a tensor that is spread over ranks
readings     hashes each tensor, leaves it for a follower, or compares it with the leader's
distances    measures how far two tensors are apart
exact        computes the gradients in float64 too
batches      describes what a forward pass was given
randomness   keeps dropout and evaluation from making two runs differ
stopping     ends the command after its last step
checkpoints  keeps the command from overwriting the user's files
patches      runs our code before or after a library's function
"""
