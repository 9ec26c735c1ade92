"""The modules that perf scripts import by their bare names. This directory goes on a script's `sys.path`.

Names and results follow perf-script-python(1), and where that is silent, what perf's own modules return.
"""
