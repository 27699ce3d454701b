"""The worker side of torch_speed.py."""
