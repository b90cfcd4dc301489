"""PyTorch's Flight Recorder, which keeps each rank's latest operations and how long they took.

The add-on reads it in a running job, and `stragglers` reads its dumps. So this folder uses only
the standard library.
"""
