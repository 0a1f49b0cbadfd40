"""Speed beside the peers. Run ``python -m benchmarks --help`` in a checkout."""
