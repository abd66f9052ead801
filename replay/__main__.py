"""`python -m replay` starts here."""

import sys

from replay.cli import main

sys.exit(main())
