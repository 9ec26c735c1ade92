"""`python -m pyunwind`."""

from pyunwind.cli import main

if __name__ == "__main__":
    main()
