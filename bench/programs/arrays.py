"""Sorts, transforms and multiplies arrays for so many seconds."""

import sys
import time

import numpy as np

dice = np.random.default_rng(1)
while time.process_time() < float(sys.argv[1]):
    values = dice.normal(size=(200, 200))
    np.linalg.solve(values @ values.T + np.eye(200), np.sort(values))
    np.fft.irfft(np.fft.rfft(values) * 2)
    np.unique(np.round(np.exp(values).cumsum(axis=0)).astype(np.int64) % 101, return_counts=True)
    for row in values[:50]:
        np.histogram(row, bins=8)
