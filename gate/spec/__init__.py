"""Turns the spec, the user's YAML file, into cases. `loading.py` is the place to start.

syntax/        reads YAML into values that know their lines
keys/          declares every key that a spec can have
cases.py       multiplies the settings into cases
targets.py     lists each backend on each device
sources.py     finds where a model comes from: a factory, or a library
references.py  checks that the files which a spec names exist
size.py        refuses a spec with too many cases
unused.py      finds settings that apply to no case
matching.py    pairs the cases of two revisions of a spec
editing.py     adds a model to a spec's text
"""

from .loading import Spec, json_schema, load_spec

__all__ = ["Spec", "json_schema", "load_spec"]
