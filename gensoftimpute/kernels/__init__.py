"""Compiled loops: the only code that imports Numba.

Kernels take arrays, scalars, a row range and output buffers. They check nothing, so callers
pass validated, C-contiguous, writable arrays.
"""
