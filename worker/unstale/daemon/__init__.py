"""The worker: the cycle, leadership, refreshes, the audit and metrics."""
