import sys

if not sys.flags.safe_path:
    del sys.path[0]  # the current folder, where an agent could leave a module named like one that guardfs imports

from guardfs.cli.main import main

sys.exit(main())
