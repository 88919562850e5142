"""The guard of `guardfs run`: it serves the overlay and the questions until the sandbox has ended."""

import gc
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from guardfs.base.paths import is_within, is_within_any
from guardfs.core.policy.loading import profile_names, setting_paths
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.core.sandbox.plan import Kind, Mount
from guardfs.core.secrets.token_files import TokenFiles
from guardfs.hints.status import Facts
from guardfs.runtime.guard import Guard
from guardfs.runtime.overlay.server import serving_overlay
from guardfs.runtime.run.command import Connect, run_command
from guardfs.runtime.run.prepare import PreparedRun
from guardfs.runtime.run.signals import Interrupted, Signals

_BUILDING_SECONDS = 0.25


class RunGuard(Guard):
    """`connect` is called before the sandbox gets its job, and may change that job and listen to its events."""

    def __init__(self, prepared: PreparedRun, connect: Connect = lambda guard, sandbox: None) -> None:
        options, policy = prepared.options, prepared.policy
        facts = Facts(
            "run",
            options.command,
            policy.workspaces,
            exec_gate=options.exec_gate,
            network=prepared.network,
            tmp=prepared.sources.backing(Mount(Kind.SCRATCH, "/tmp")),
            unattended=options.unattended,
            draft=prepared.draft.draft.id if prepared.draft else "",
        )
        processes = ProcessTree(profile_names(), options.command)
        super().__init__(facts, policy, prepared.footprint, processes, options.prompt, options.timeout, prepared.plan)
        self._prepared, self._connect = prepared, connect

    def run(self) -> int:
        try:
            return super().run()
        except Interrupted as interrupted:
            return interrupted.status
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def note_work_begun(self) -> None:
        gc.freeze()  # what the start has loaded is never garbage, so collections can skip it
        gc.enable()
        super().note_work_begun()

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        self._signals = Signals(self._prepared.spawned.inheritance.ignored_signals)
        yield

    async def supervise(self) -> None:
        plan, vault = self._prepared.plan, self._prepared.vault
        async with serving_overlay(
            self,
            self._prepared.device,
            "/",
            pinned=plan.pinned,
            pinned_files=[each.path for each in plan.mounts if each.source and os.path.isfile(each.source)],
            # Only the exec gate can hold a command until the kernel has caught up with the host.
            shared=self.policy.writable if self.facts.exec_gate else None,
            toolchains=_toolchains(self.policy),
            tokens=TokenFiles(self.policy, vault, self.report_fault) if vault.is_active else None,
        ) as overlay:
            self._signals.guard = self
            # Other work would keep the interpreter's lock from bubblewrap's requests, so it waits for the mounts.
            with trio.move_on_after(_BUILDING_SECONDS):
                await trio.lowlevel.wait_readable(self._prepared.spawned.built)
            self.records.start()
            await run_command(self._prepared, self, overlay, self._signals, self._connect)


def _toolchains(policy: Policy) -> list[str]:
    """The toolchain folders whose names the kernel may cache: those that overlap no folder written freely."""
    folders = [os.path.realpath(path) for path in setting_paths(policy, "sandbox", "toolchains") if os.path.isdir(path)]
    return [
        folder
        for folder in folders
        if not is_within_any(folder, policy.writable) and not any(is_within(each, folder) for each in policy.writable)
    ]
