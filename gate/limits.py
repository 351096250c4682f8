"""The largest inputs that torchgate accepts.

Each is a choice: far above real use, yet low enough that a runaway input is refused quickly,
before it fills the memory or the disk.
"""

SPEC_BYTES = 4 * 2**20
SPEC_DEPTH = 50  # levels of nesting
SPEC_NODES = 1_000_000  # YAML values, with aliases expanded
ACCEPTED_BYTES = 32 * 2**20  # of one accepted change
CASES = 20_000  # in a spec or a sweep
CSV_BYTES = 128 * 2**20
DEPENDENCY_BYTES = 64 * 2**20  # of a requirements file or a lock file
RESULTS_BYTES = 512 * 2**20  # of a JSON file of results
LOG_BYTES = 256 * 2**20  # printed by one process
MESSAGE_BYTES = 64 * 2**20  # of one message from a worker
SCRIPT_METRICS = 1000  # different metrics that one script prints
