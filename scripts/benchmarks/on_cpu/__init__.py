"""The suites of cpu_peers.py, and how each peer runs on a CPU."""
