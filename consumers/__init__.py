"""Agents and tools, and the workers that run their steps.

Every public attribute of an exported class is supported for good. So such a class offers the engine one interface
object, as `__perdure__`, and keeps the rest private.
"""
