"""`python -m tftexp` is the `tftexp` command."""

import sys

from tftexp.cli import main

if __name__ == "__main__":
    sys.exit(main())
