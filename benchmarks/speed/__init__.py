"""Cost on microcontrollers, beside the alternatives. ``python -m benchmarks.speed`` rewrites docs/results/speed.md."""
