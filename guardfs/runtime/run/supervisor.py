"""The second half of `run`: serve the overlay and the questions until the sandbox has ended."""

import gc
import os
import signal
import sys
from importlib import import_module

import trio

from guardfs.base.errors import sole_error
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.text import say
from guardfs.compat.pyfuse3_loop import patch_loop
from guardfs.core.overlay.server import serving_overlay
from guardfs.core.policy.loading import profile_names, setting_paths
from guardfs.core.policy.verdicts import Policy
from guardfs.core.process.tree import ProcessTree
from guardfs.hints.hints import KnownHabits
from guardfs.runtime.run.prepared import Prepared
from guardfs.runtime.run.signals import Interrupted, Signals
from guardfs.runtime.session import open_guard

_SWITCH_SECONDS = 0.0002


def supervise(prepared: Prepared) -> int:
    try:
        with sole_error():
            return trio.run(_guard_the_command, prepared)
    except Interrupted as interrupted:
        return interrupted.status
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        prepared.spawned.process.kill()


async def _guard_the_command(prepared: Prepared) -> int:
    options, plan = prepared.options, prepared.plan
    signals = Signals(prepared.inheritance.ignored_signals)
    async with (
        open_guard(
            prepared.policy,
            prepared.footprint,
            ProcessTree(profile_names(), options.command),
            mode=options.prompt,
            timeout=options.timeout,
            command=options.command,
            plan=plan,
            facts={"kind": "run", "exec_gate": options.exec_gate},
        ) as guard,
        serving_overlay(
            prepared.device,
            "/",
            policy=guard.policy,
            broker=guard.broker,
            processes=guard.processes,
            observer=guard.observer,
            hints=KnownHabits(),
            empty_folder=guard.footprint.empty_folder,
            report_fault=guard.report_fault,
            patch_loop=patch_loop,
            pinned=plan.pinned,
            pinned_files=[each.path for each in plan.mounts if each.source and os.path.isfile(each.source)],
            # Only the exec gate can hold a command until the kernel has caught up with the host.
            shared=prepared.policy.writable if options.exec_gate else None,
            toolchains=_toolchains(prepared.policy),
        ) as overlay,
    ):
        signals.guard = guard
        await _load_the_rest()
        from guardfs.runtime.run.command import run_command

        closing_lines = await run_command(prepared, guard, overlay, signals)
    for line in closing_lines():
        say(line)
    assert guard.exit_status is not None
    return guard.exit_status


async def _load_the_rest() -> None:
    """bubblewrap needs only the overlay, so it builds the sandbox while the other modules load."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)  # or each of its requests would wait 5 ms for the importing thread
    await trio.to_thread.run_sync(import_module, "guardfs.runtime.run.command")
    sys.setswitchinterval(usual)
    gc.freeze()  # all that was loaded so far stays
    gc.enable()


def _toolchains(policy: Policy) -> list[str]:
    """Where the agent writes freely, both sides change files in turn, and nothing may be remembered."""
    folders = [os.path.realpath(path) for path in setting_paths(policy, "sandbox", "toolchains") if os.path.isdir(path)]
    return [
        folder
        for folder in folders
        if not is_within_any(folder, policy.writable) and not any(is_within(each, folder) for each in policy.writable)
    ]
