"""`python -m mpcc_hybrid.cli`."""

import sys

from mpcc_hybrid.cli.main import main

sys.exit(main())
