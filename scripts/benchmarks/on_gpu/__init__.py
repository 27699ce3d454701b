"""The suites of peers.py and schedules.py, and how each contender runs on a GPU."""
