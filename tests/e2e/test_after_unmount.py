"""The moment between the sandbox's end and the guard's."""

import subprocess
import sys

from tests.e2e.harness import PATIENCE

# A process of its own, because pyfuse3 serves one mount and libfuse writes straight to stderr.
SCRIPT = """
import os, sys, pyfuse3, trio
from guardfs.runtime.overlay.dentry_cache import DentryCache
from guardfs.core.overlay.device import is_mounted, mount_device, unmount
from guardfs.core.overlay.inodes import ROOT_ID, NodeTable

source, mountpoint = sys.argv[1:]

async def main():
    device = mount_device("fusermount3", mountpoint)
    async with trio.open_nursery() as nursery:
        try:
            pyfuse3.init(pyfuse3.Operations(), f"/dev/fd/{device}", set())
            with trio.move_on_after(0.3):
                await pyfuse3.main()
            nodes = NodeTable(source, os.stat(source).st_dev, source)
            cache = DentryCache(nodes, ["/"], nursery, is_mounted=lambda: is_mounted(device))
            assert is_mounted(device) and cache.remembers(nodes.by_id[ROOT_ID], b"new")
            cache.note(nodes.by_id[ROOT_ID], b"new", None)
        finally:
            unmount("fusermount3", mountpoint)
        os.mkdir(f"{source}/new")
        await trio.to_thread.run_sync(cache.catch_up)
        assert not cache.folders[ROOT_ID].names
        nursery.cancel_scope.cancel()

trio.run(main)
"""


def test_a_change_on_the_host_after_the_unmount_prints_nothing(scratch):
    folders = [scratch / "source", scratch / "mountpoint"]
    for folder in folders:
        folder.mkdir()

    ended = subprocess.run([sys.executable, "-c", SCRIPT, *folders], capture_output=True, text=True, timeout=PATIENCE)

    assert (ended.returncode, ended.stderr) == (0, "")
