"""Watches a user's own command, such as `pytest` or `python train.py`, from inside its Pythons.

`protocol/watching.py` defines the orders and events, and the words *pass* and *part*. Only
`startup`, `watcher`, `tracer`, `imports`, `seeding` and the hooks load before the command imports
torch, so they must not import it.

In each Python:
    startup         runs before the command's own code, and starts the rest
    watcher         knows the running test and pass, and writes the events
    tracer          sees the calls into the project's code, and the changed lines that run
    imports         acts once a library is imported
    seeding         seeds each test by itself
    pytest_hooks    tells the watcher of pytest's tests
    unittest_hooks  and of unittest's
    sinks           shows the tracer which tensors a plain script reads out
    timing          times a run that records nothing

Recording a part:
    calls           decides which calls count, and hashes them
    values          finds the tensors and numbers in what a call returned or was given
    gradients       knows the tensors that a backward pass reaches
    storing         keeps them on disk, for the parts whose hashes differ
    shadows         computes each tensor a second time, in float64
    traces          sketches the calls inside them, for `culprit`
    draws           weights that don't depend on the order in which they are drawn

Comparing two recordings, in a process of its own:
    examine         gives each part's answer
    sides           reads one side's passes
    proofs          tells whether one call differs by more than rounding
    alignment       pairs the two sides' calls
    culprit         names the function in which a difference starts

training/           does the same for optimizer steps
"""
