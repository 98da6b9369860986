"""Simulated scenes, for the demo, the tests and the benchmarks."""

from fieldlink.studies.simulation.scene import SimulatedScene, simulate_scene

__all__ = ["SimulatedScene", "simulate_scene"]
