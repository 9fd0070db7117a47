"""The `outfold` command for spark-submit: `spark-submit jobs/submit.py fit conf/flights.yml`."""

import sys

from outfold.jobs.cli import main

if __name__ == "__main__":
    sys.exit(main())
