"""`python -m gpums`."""

import sys

from gpums.cli import main

if __name__ == "__main__":
    sys.exit(main())
