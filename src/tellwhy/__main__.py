"""``python -m tellwhy``, which is how torchrun and accelerate start it."""

import sys

from tellwhy.cli.commands import main

if __name__ == "__main__":
    sys.exit(main())
