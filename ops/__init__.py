"""Running perdure: the command line, administration, metrics, the demo and test helpers."""
