"""Run the command line as `python -m flowartist_sc`."""

import sys

from .cli import main

sys.exit(main())
