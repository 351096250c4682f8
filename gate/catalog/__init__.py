"""The tables of backends, workloads and metrics. Both the controller and workers read them."""
