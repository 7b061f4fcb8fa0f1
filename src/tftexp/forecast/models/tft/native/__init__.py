"""The TFT's forward and backward passes for the CPU, in C++, with each window in one lane of a SIMD register.

As tensor operations, a step is a thousand small passes over memory, and takes several times as long.
"""
