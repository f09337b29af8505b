"""The worker: the cycle, leadership, re-rendering, audit and metrics."""
