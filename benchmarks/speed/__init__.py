"""Cost on microcontrollers, beside the alternatives. ``python -m benchmarks.speed`` rewrites docs/results/speed.md.

To run some parts alone, name them: ``shapes``, ``trained``, ``widths``, ``convolutions`` or ``quantised``.
"""
