"""Connects the file gate, which hears the changes to native folders, to a guard."""

from guardfs.core.sandbox.bubblewrap import Sources
from guardfs.core.syscalls.authorizer import NativeAuthorizer
from guardfs.core.syscalls.file_gate import FileGate
from guardfs.core.syscalls.inner_mounts import InnerMounts
from guardfs.core.syscalls.new_worktrees import NewWorktrees
from guardfs.core.syscalls.protected_names import ProtectedNames
from guardfs.core.syscalls.resolver import Resolver
from guardfs.core.syscalls.workers import Loop
from guardfs.execgate.sandbox_view import SandboxView
from guardfs.hints.hints import ProgramHints
from guardfs.runtime.guard import Guard


def gate_files(guard: Guard, view: SandboxView, sources: Sources) -> FileGate:
    resolver = Resolver(view.plan, sources, view.on_host, InnerMounts(lambda: guard.processes.init_pid))
    authorizer = NativeAuthorizer(guard.broker, guard.records, guard.nursery, guard.report_fault)
    names, loop = ProtectedNames(guard.policy), Loop(guard.nursery)
    worktrees = NewWorktrees(guard.policy, view.plan, guard.broker, guard.processes, loop, guard.report_fault)
    return FileGate(resolver, guard.call_observers, names, authorizer, guard.processes, ProgramHints(), worktrees, loop)
