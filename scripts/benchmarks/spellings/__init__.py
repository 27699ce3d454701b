"""The workloads as each peer framework spells them."""
