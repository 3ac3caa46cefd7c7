"""Run the command as ``python -m tableball``."""

import sys

from tableball.cli import main

if __name__ == "__main__":
    sys.exit(main())
