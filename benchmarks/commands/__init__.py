"""How long each command takes: ``python -m benchmarks.commands [logs] [builds] [models]``."""
