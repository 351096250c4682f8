"""The tools that torchgate replaces: their CSV checks and sweeps."""
