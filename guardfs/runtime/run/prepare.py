"""Prepares a run, up to the start of bubblewrap.

Trio and pyfuse3 are imported last, so that bubblewrap builds the sandbox while Python loads those.
"""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from guardfs.base import places
from guardfs.base.errors import SetupError, UsageError
from guardfs.base.language import tr
from guardfs.base.listening import listen
from guardfs.base.programs import find_program
from guardfs.base.terms import NetworkMode, PromptMode
from guardfs.base.text import say
from guardfs.compat.code_cache import load_stage, renew_code_cache
from guardfs.compat.quick_imports import import_trio_and_pyfuse3
from guardfs.core.network.authority import Certificates
from guardfs.core.overlay.device import mount_device
from guardfs.core.policy.folders import policy_for_run
from guardfs.core.policy.loading import network_mode
from guardfs.core.policy.own_files import remove_from_import_path
from guardfs.core.policy.verdicts import Policy
from guardfs.core.sandbox.bubblewrap import Sources, hide_cache, prepare_sources, sandbox_arguments
from guardfs.core.sandbox.host import plan_for
from guardfs.core.sandbox.plan import ClaimLayers, Kind, Mount, MountPlan
from guardfs.core.sandbox.spawn import Spawned, spawn
from guardfs.core.sandbox.streams import ASK_SOCKET_INSIDE, SHARED_INSIDE, Inheritance, inherited, job_for
from guardfs.core.sandbox.worktrees import always_approved
from guardfs.core.secrets.vault import Vault
from guardfs.hints.agents import profile_for
from guardfs.hints.notices import expose_warnings, run_notices
from guardfs.hooks import supply
from guardfs.runtime.footprint import Footprint
from guardfs.runtime.run.agent_command import agent_command, with_flags, with_optional_flags
from guardfs.runtime.run.cache_layers import claim_layers
from guardfs.runtime.run.secret_variables import hide_secrets
from guardfs.runtime.run.substitutes import mount_resolver_files, mount_substitutes
from guardfs.runtime.run.survey import Survey
from guardfs.runtime.run.trust import mount_trust
from guardfs.runtime.run.variables import policy_variables, scratch_variables

if TYPE_CHECKING:
    from guardfs.runtime.run.draft_start import DraftRun


class RunOptions(NamedTuple):
    """The options of `guardfs run`."""

    command: tuple[str, ...]
    workspaces: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    guard: tuple[str, ...] = ()
    expose: tuple[str, ...] = ()
    policy_file: str | None = None
    profile: str | None = None
    exec_gate: bool = True
    checkpoints: bool = True
    native_workspace: bool = True
    prompt: PromptMode = PromptMode.AUTO
    timeout: float = 300
    network: str | None = None  # None leaves it to the policy
    allowed_hosts: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    unattended: bool = False
    passed_secrets: tuple[str, ...] = ()
    draft: bool = False
    resumed_draft: str | None = None  # the id of a draft to take up again. It needs `draft`.


class PreparedRun(NamedTuple):
    """A run whose bubblewrap has started, and waits for the overlay to be served."""

    options: RunOptions
    policy: Policy
    network: NetworkMode
    plan: MountPlan
    sources: Sources
    footprint: Footprint
    device: int  # the mounted /dev/fuse
    mount_reference: int  # if the mount went away while the loop read a request, libfuse would complain on stderr
    spawned: Spawned
    ask_listener: socket.socket
    job: dict[str, object]
    vault: Vault
    draft: "DraftRun | None"
    certificates: Certificates | None  # with `--network ask`
    survey: Survey


@contextmanager
def prepare_run(options: RunOptions) -> Iterator[PreparedRun]:
    """Checks the options, mounts the overlay and starts bubblewrap. All of that is undone when the block ends."""
    inheritance = inherited()
    if places.ASK_SOCKET_VARIABLE in os.environ:
        raise SetupError(tr("This process is under a guard already. Run the command without `guardfs run`."))
    if options.draft and not options.exec_gate:
        raise UsageError(tr("A draft needs the exec gate, which hears its writes. Leave out --no-exec-gate."))
    profile = options.profile or profile_for(options.command)
    policy = policy_for_run(options.workspaces, options.allow, options.guard, options.policy_file, profile)
    if worktrees := always_approved(policy):
        workspaces = (*policy.workspaces, *worktrees)
        policy = policy_for_run(workspaces, options.allow, options.guard, options.policy_file, profile)
    network = network_mode(policy, options.network, bool(options.allowed_hosts))
    vault = Vault(policy, is_active=network is not NetworkMode.OPEN)
    variables = policy_variables(policy)
    hook = supply.supply_for(profile, options.exec_gate, os.environ | variables)
    argv = with_optional_flags(with_flags(agent_command(options.command, policy), hook.flags), policy)
    untrusted = (*policy.writable, places.cache_dir())
    bwrap, fusermount = find_program("bwrap", untrusted), find_program("fusermount3", untrusted)
    remove_from_import_path(policy.writable)
    if profile == "opencode" and "OPENCODE_DB" in variables:
        from guardfs.runtime.run.opencode_database import is_in_use, prepare_database

        if is_in_use(options.command):
            hook.notices += prepare_database(bwrap)
        else:
            del variables["OPENCODE_DB"]  # its folder is not made, and a write to the usual database asks
    with Footprint(fusermount) as footprint, ExitStack() as cleanup:
        ask_listener = listen(footprint.ask_socket)
        about_mounts: list[str] = []
        if options.native_workspace and not options.exec_gate and _must_hide_tokens(policy, vault, policy.workspaces):
            options = options._replace(native_workspace=False)
        plan = _plan_mounts(options, policy, inheritance, footprint, partial(claim_layers, bwrap, about_mounts))
        for folder in () if options.exec_gate else policy.allowed:
            if plan.mount_at(folder) == Mount(Kind.NATIVE, folder) and _must_hide_tokens(policy, vault, [folder]):
                plan.add(Kind.OVERLAY, folder)
        mount_substitutes(plan, bwrap, footprint.scratch)
        if plan.read_only_folders and vault.is_active:
            from guardfs.runtime.run.read_only_tokens import mount_stand_ins

            mount_stand_ins(plan, policy, vault, footprint.scratch, options.passed_secrets)
        certificates = None
        if network is NetworkMode.ASK:
            mount_resolver_files(plan, footprint.scratch)
            certificates = mount_trust(plan, policy, footprint.scratch, variables)
        supply.mount(hook, footprint.scratch, plan)
        sources = Sources(footprint.mountpoint, os.path.join(places.cache_dir(), "private"), footprint.scratch)
        hide_cache(plan, sources)
        prepare_sources(plan, sources)
        about_mounts += expose_warnings(policy, options.expose)
        for notice in (*run_notices(policy, plan, about_mounts), *hook.notices):
            say(notice)
        draft = None
        if options.draft:
            from guardfs.runtime.run.draft_start import drafting

            draft = cleanup.enter_context(drafting(options.resumed_draft, policy, plan, footprint))
        footprint.tell_janitor(MOUNTED=footprint.mountpoint)
        try:
            device = mount_device(fusermount, footprint.mountpoint)
            spawned = spawn(bwrap, sandbox_arguments(plan, sources, network), inheritance)
        except SetupError as error:
            raise with_advice(error, untrusted) from error
        try:
            job = job_for(argv, variables | hook.environment | scratch_variables(policy), policy, plan, inheritance)
            hide_secrets(job, vault, policy, profile, options.passed_secrets)
            reference = os.open(footprint.mountpoint, os.O_PATH)
            survey = Survey(policy, vault.is_active and options.exec_gate, _takes_checkpoints(options, policy))
            cleanup.callback(survey.stop)
            load_stage("guarding")
            import_trio_and_pyfuse3()
            yield PreparedRun(
                options,
                policy,
                network,
                plan,
                sources,
                footprint,
                device,
                reference,
                spawned,
                ask_listener,
                job,
                vault,
                draft,
                certificates,
                survey,
            )
        finally:
            spawned.process.kill()
    renew_code_cache()


def with_advice(error: SetupError, untrusted: Sequence[str]) -> SetupError:
    """Adds the doctor's findings to a failure to start. The doctor runs no program from an untrusted folder."""
    from guardfs.doctor.checks import advice

    return SetupError("\n".join([str(error), *advice(untrusted)]))


def _takes_checkpoints(options: RunOptions, policy: Policy) -> bool:
    is_wanted = options.checkpoints and policy.section("checkpoints").get("enabled") is not False
    return is_wanted and not options.draft  # a draft leaves the workspace to the person


def _must_hide_tokens(policy: Policy, vault: Vault, folders: Sequence[str]) -> bool:
    """Whether one of them has a file with tokens. With no listener, only the overlay can hide them."""
    from guardfs.core.secrets.project_files import walk
    from guardfs.core.secrets.token_files import TokenFiles

    files = TokenFiles(policy, vault)
    paths = (path for top in folders for path in (*files.paths.beneath(top), *walk(top)))
    return vault.is_active and any(map(files.holds_tokens, paths))


def _plan_mounts(
    options: RunOptions, policy: Policy, inheritance: Inheritance, footprint: Footprint, layers: ClaimLayers
) -> MountPlan:
    extra = [*inheritance.mounts, Mount(Kind.READ_ONLY, ASK_SOCKET_INSIDE, footprint.ask_socket)]
    plan = plan_for(policy, options.native_workspace, options.expose, extra, layers, options.read_only)
    os.mkdir(shared := os.path.join(footprint.scratch, "shared"))
    plan.add(Kind.READ_ONLY, SHARED_INSIDE, shared)
    return plan
