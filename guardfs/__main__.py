import sys

from guardfs.cli.main import main

sys.exit(main())
