"""From a user's factory to copies of the model, its samples, and recordings of its calls.

Building a model
    factories.py     finds and calls a case's factory
    loading.py       imports a function that the spec names
    hub.py           the factory of a model that is given by its id
    original.py      the model as it was first built
    copies.py        copies of it that start equal and share no state
    placement.py     casts and moves a model
    precision.py     runs a model in a wider dtype
    blind_spots.py   gives seeded values to constant weights
    modes.py         training mode, evaluation mode and dropout

Its inputs
    samples.py       the arguments of each call
    sample_files.py  samples that are recorded in files
    shapes.py        dynamic axes, and further calls at the edges of what a model takes
    masks.py         hides part of an attention mask

Random numbers
    randomness.py    seeds the global generators
    draws.py         makes each draw independent of the earlier ones

Reading values
    state.py         finds the tensors and modules that a model can reach
    leaves.py        flattens a nested value
    digests.py       checksums of tensors
    snapshot.py      recordings of what each call returned and did
    effects.py       what a call leaves behind, besides its output
"""
