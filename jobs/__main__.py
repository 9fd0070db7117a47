import sys

from outfold.jobs.cli import main

sys.exit(main())
