import sys

from pytest_nki.cli.main import main

sys.exit(main())
