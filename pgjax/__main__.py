"""`python -m pgjax`."""

import sys

from pgjax.cli.main import main

sys.exit(main())
