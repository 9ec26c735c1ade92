"""The `pyunwind` command."""

import signal


def main() -> None:
    """Run the command line and exit."""
    # There is nothing to clean up yet, and NumPy turns a KeyboardInterrupt into a page of advice.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from pyunwind.cli.lifecycle import run_and_exit

    run_and_exit()
