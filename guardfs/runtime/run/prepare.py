"""The first half of `run`: all that can be done before the event loop has loaded."""

import os
import sys
from collections.abc import Sequence
from glob import escape, iglob

from guardfs.base import places
from guardfs.base.errors import SetupError, UsageError
from guardfs.base.language import tr
from guardfs.base.listening import listen
from guardfs.base.paths import is_within, is_within_any
from guardfs.base.programs import find_program
from guardfs.base.terms import NetworkMode
from guardfs.base.text import say
from guardfs.core.overlay.device import mount_device
from guardfs.core.policy.loading import load_policy, network_mode, profile_for
from guardfs.core.policy.own_files import can_be_opened, code_paths
from guardfs.core.policy.verdicts import SCRATCH_FOLDERS, Policy
from guardfs.core.sandbox.bubblewrap import Sources, mount_arguments, prepare_sources
from guardfs.core.sandbox.plan import Kind, Mount, MountPlan
from guardfs.core.sandbox.spawn import spawn
from guardfs.core.sandbox.streams import inherited
from guardfs.git.layout import find_repository
from guardfs.hooks import supply
from guardfs.runtime.advice import with_advice
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.run.agent_command import agent_command, with_flags, with_optional_flags
from guardfs.runtime.run.environment import ASK_SOCKET_INSIDE, job_for, notices, policy_variables
from guardfs.runtime.run.mounts import link_sources, plan_run
from guardfs.runtime.run.options import RunOptions


def run(options: RunOptions) -> int:
    """Run a command under a guard, and return its exit status."""
    inheritance = inherited()
    if places.ASK_SOCKET_VARIABLE in os.environ:
        raise SetupError(tr("This process is under a guard already. Run the command without `guardfs run`."))
    policy = _checked_policy(options)
    network = network_mode(policy, options.network, bool(options.allowed_hosts))
    variables = policy_variables(policy)
    agent = options.profile or profile_for(options.command)
    hook = supply.supply_for(agent, options.exec_gate, os.environ | variables)
    argv = with_optional_flags(with_flags(agent_command(options.command, policy), hook.flags), policy)
    out_of_trust = (*policy.writable, places.cache_dir())
    bwrap, fusermount = find_program("bwrap", out_of_trust), find_program("fusermount3", out_of_trust)
    _load_no_code_from(policy.writable)
    with Footprint(fusermount) as footprint:
        ask_listener = listen(footprint.ask_socket)
        extra = [*inheritance.mounts, Mount(Kind.READ_ONLY, ASK_SOCKET_INSIDE, footprint.ask_socket)]
        plan = plan_run(policy, options, extra, bwrap, footprint.scratch)
        if network is NetworkMode.ASK:
            _use_own_resolver(plan, footprint.scratch)
        supply.mount(hook, footprint.scratch, plan)
        sources = Sources(footprint.mountpoint, os.path.join(places.cache_dir(), "private"), footprint.scratch)
        link_sources(plan, sources)
        prepare_sources(plan, sources)
        for notice in (*notices(policy, plan), *hook.notices):
            say(notice)
        isolation = [] if network is NetworkMode.OPEN else ["--unshare-net"]
        footprint.tell_janitor(MOUNTED=footprint.mountpoint)
        try:
            device = mount_device(fusermount, footprint.mountpoint)
            spawned = spawn(bwrap, [*isolation, *mount_arguments(plan, sources)], inheritance)
        except SetupError as error:
            raise with_advice(error, out_of_trust) from error

        from guardfs.runtime.run.prepared import Prepared
        from guardfs.runtime.run.supervisor import supervise

        job = job_for(argv, variables | hook.environment, policy, plan, inheritance)
        reference = os.open(footprint.mountpoint, os.O_PATH)
        return supervise(
            Prepared(
                options,
                policy,
                plan,
                sources,
                footprint,
                inheritance,
                device,
                reference,
                spawned,
                ask_listener,
                job,
                network,
            )
        )


def _use_own_resolver(plan: MountPlan, scratch: str) -> None:
    """Every name but this machine's own then comes to the guard, which so knows it again when it is connected to."""
    from guardfs.core.network.namespace import DNS_ADDRESS

    own_names = f"localhost {os.uname().nodename}"
    files = {"resolv.conf": f"nameserver {DNS_ADDRESS}\n", "hosts": f"127.0.0.1 {own_names}\n::1 localhost\n"}
    for name, text in files.items():
        with open(source := os.path.join(scratch, name), "w") as file:
            file.write(text)
        if os.path.exists(path := os.path.realpath(f"/etc/{name}")):
            plan.add(Kind.READ_ONLY, path, source)


def _checked_policy(options: RunOptions) -> Policy:
    home = places.home()
    if home == "/" or not os.path.isdir(home):
        raise UsageError(tr("The home folder {home} cannot be guarded. Set HOME to a folder of your own.", home=home))
    workspaces = [os.path.realpath(folder) for folder in options.workspaces or ["."]]
    for folder in (*workspaces, *options.guard):
        if not os.path.isdir(folder):
            raise UsageError(tr("{folder} is not a folder. Create it, or name another.", folder=folder))
    for workspace in workspaces:
        if is_within(home, workspace):
            raise UsageError(
                tr(
                    "The workspace {folder} holds your whole home, so nothing would be guarded. "
                    "Change to a project's folder, or name one with -w.",
                    folder=workspace,
                )
            )
    policy = load_policy(
        workspaces,
        allow=options.allow,
        guard=[*options.guard, *(each for workspace in workspaces for each in _beside(workspace, home))],
        policy_file=options.policy_file,
        profile=options.profile or profile_for(options.command),
    )
    for folder in (*policy.writable, *policy.guarded):
        if folder == "/" or not can_be_opened(folder):
            raise UsageError(tr("{folder} cannot be opened to a sandbox. Name another folder.", folder=folder))
    return policy


def _beside(workspace: str, home: str) -> list[str]:
    """The writable folders beside a project that lies outside the home. A push or a worktree goes there."""
    top = repository.top if (repository := find_repository(workspace, home)) else workspace
    parent = os.path.dirname(top)
    if is_within(top, home):
        return []
    if parent not in ("/", *SCRATCH_FOLDERS) and os.access(parent, os.W_OK):
        return [parent] if can_be_opened(parent) else []
    namesakes = (os.path.realpath(path) for path in iglob(f"{escape(top)}[._-]*/"))
    return [path for path in namesakes if os.access(path, os.W_OK) and os.path.dirname(path) == parent]


def _load_no_code_from(writable: Sequence[str]) -> None:
    """`python -m` and PYTHONPATH can put the workspace where a later import would look."""
    own = [os.path.realpath(path) for path in code_paths()]
    real = {entry: os.path.realpath(entry) for entry in sys.path}
    sys.path[:] = [
        each for each in sys.path if is_within_any(real[each], own) or not is_within_any(real[each], writable)
    ]
