"""The parts of benchmark.py: the workloads, and one contestant for each framework."""
