"""The user's git repository. The base is the commit that a run compares the working tree with.

git.py        the git commands
base.py       the base, checked out and paired with the working tree's cases
tree.py       writing the base's files, with ignored.py and copying.py for data outside git
compiled.py   the sources that a project compiles, and the libraries built from them
pointers.py   the base's version of data that DVC or a checksum points to
dependencies/ what a tree's requirements, project and lock files declare
changes.py    which cases a change can't affect
coverage.py   how much of a change ran, from edits.py's comparison of statements.py's statements
causes.py     which of its edits each difference from the base comes from
reach.py      which tests a change can reach, from each file's outline.py
mirror.py     a scratch copy of a tree, in which a user's command runs
history.py    the past commits of the baseline and of the accepted changes
identity.py   digests of the code and data that a run was made from
installed.py  noticing an installed copy that ran in place of a tree's code
"""
