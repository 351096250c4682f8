"""Compares this tree's results with the base commit's, on the base's weights and inputs.

Each of the two is a *side*, with a process of its own. A *native* run is in the case's own dtype,
as users make it. A *wide* run is in float64, or failing that in float32.

The steps:
    fingerprint      digests that settle the usual case, in which nothing has changed
    record           the base's part, which writes its weights, inputs and results to a folder
    compare          this tree's part, which runs on them and gives the answer

From the base to this tree:
    manifest         what the folder holds
    exchange         how values are written to it and read from it
    matching         which weights and inputs this tree may take over
    handover         gives them to this tree's model

Weights and inputs:
    weights          finds them by name
    summary          describes one in a few numbers
    origins          whether each is loaded, computed or random
    recipes          whether two sides' differ only by the order of their draws

Runs:
    runs             one side's native and wide runs
    backward         a backward pass for a model that is gated in inference
    independent      a call in which no two random draws are equal
    module_errors    each submodule's own rounding error
    narrow_values    the float32 values that enter a float64 run
    tie_allowance    how far a near tie may move each result

Judging:
    sides            both sides' runs, each made when it is first needed
    proofs           the proofs that a passing answer takes, in order
    scope, bits      which leaves are compared, and which of them differ at all
    mathematics      the rule for the two wide runs
    rounding         the rule for the two native runs
    contract         what users rely on besides the numbers
    culprit          the submodule in which a change starts
    depth            how far each submodule's output is from the base's
    error_measures   sizes and errors that several of these need
    projections      a few numbers that stand for a tensor

Accepting:
    signature        what `accept` records of a change
    first_signature  the numbers that an acceptance in the first form is checked with

Stored outputs, which need no base:
    stored           compares eager's outputs with the accepted ones
    stored_runs      makes the runs that are stored
    stored_file      the format of their file
"""
