"""Stands in for a project's `_cli.py`. An unknown subcommand prints how it was called."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

match sys.argv[1:]:
    case ["write", path]:
        Path(path).write_text("generated")
    case ["fail"]:
        print('{"partial": true}')
        print("no such client", file=sys.stderr)
        sys.exit(3)
    case ["flood"]:
        for _ in range(200):
            sys.stdout.write("é" * 100_000)
    case ["hang"]:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["flock", "alive", "sh", "-c", "echo started; touch started; exec sleep 100"])
        time.sleep(100)
    case arguments:
        guarded = "GUARDFS_ASK_SOCKET" in os.environ
        print(json.dumps({"argv": arguments, "cwd": os.getcwd(), "stdin": sys.stdin.read(), "guarded": guarded}))
