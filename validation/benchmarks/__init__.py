"""Speed beside the peers: ``python -m validation.benchmarks``."""
