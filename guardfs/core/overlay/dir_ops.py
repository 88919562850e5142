"""The overlay's operations that make, remove and move names."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress

import trio
from pyfuse3 import RENAME_EXCHANGE, RENAME_NOREPLACE, EntryAttributes, FileInfo, RequestContext

from guardfs.base.kernel import renameat2
from guardfs.base.language import tr
from guardfs.base.terms import Operation, Verdict
from guardfs.core.approval.changes import Change
from guardfs.core.overlay.authorizer import Authorization, DiscardError
from guardfs.core.overlay.inodes import STAGED, Node, proc_path
from guardfs.core.overlay.intents import Intent, Judge
from guardfs.core.overlay.read_ops import AFTER_LOOKUP_SECONDS, handler
from guardfs.core.overlay.staging import callers_umask, put_copy_in_place
from guardfs.core.overlay.write_ops import FORWARDED_FLAGS, WriteOps, file_info
from guardfs.core.policy.settings_keys import key_rules
from guardfs.core.process.tree import Actor
from guardfs.core.secrets.token_files import content_of, overwrite


class Overlay(WriteOps):
    def note_made(self, parent: Node, name: bytes) -> None:
        """Called once a request has made a file, folder or symlink."""

    @handler
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        self.check_handle_limit(ctx.pid)
        parent = self.visible_folder(parent_inode)

        def plan(judge: Judge) -> Intent:
            return judge.create(self.nodes.path_in(parent, name), stat.S_IFREG, flags)

        stages = self._may_stage(self.nodes.path_in(parent, name), mode, flags, ctx.pid)
        stages = stages and self.authorizer.would_ask(ctx.pid, plan)
        if stages and (staged := self._stage(parent, name, mode, flags, ctx, unwanted=False)):
            return staged
        try:
            authorization = await self.authorizer.admit(ctx.pid, plan, (parent.id,))
        except DiscardError:
            if staged := self._stage(parent, name, mode, flags, ctx, unwanted=True):
                return staged
            raise
        authorization.begin()
        try:
            with authorization.applying(), callers_umask(ctx.umask):
                exclusive = flags & FORWARDED_FLAGS | os.O_CREAT | os.O_EXCL
                fd = os.open(name, exclusive, stat.S_IMODE(mode), dir_fd=self._real_folder(parent))
        except OSError as error:
            authorization.end()
            if error.errno != errno.EEXIST or flags & os.O_EXCL:
                raise
            return await self._open_what_appeared(parent, name, flags, ctx.pid)
        found = os.fstat(fd)
        node = self.nodes.register(parent, name, found)
        self.nodes.give_fd(node, os.open(proc_path(fd), os.O_PATH))
        authorization.note_new_name()
        self.note_made(parent, name)
        file = self.track(fd, node, flags, ctx.pid, authorization)
        if not self.locks.take(node, fd, flags):  # a program on the host locked the new file first
            self._close(fd)
            return await self._open_what_appeared(parent, name, flags, ctx.pid)
        file.view = self.view_of(node, fd, ctx.pid)
        if authorization.intent.judges_writes:
            file.judged_whole = file.remove_if_empty = True
        node.lookups += 1
        return file_info(file), self.attributes(node, found, AFTER_LOOKUP_SECONDS)

    async def _open_what_appeared(
        self, parent: Node, name: bytes, flags: int, tid: int
    ) -> tuple[FileInfo, EntryAttributes]:
        """Open a file that the host made after the kernel had looked for it."""
        node, _ = self.nodes.find(parent, name)
        if node.kind != stat.S_IFREG:
            raise OSError(errno.ESTALE, "look again")
        info = await self.open_node(node, flags, tid)
        node.lookups += 1
        return info, self.attributes(node, os.fstat(node.fd))

    def _may_stage(self, path: str, mode: int, flags: int, tid: int) -> bool:
        """The policy goes first, because the hints read /proc."""
        if self.authorizer.policy.judge_write(path).verdict is Verdict.ALLOW:
            return False
        actor = self.authorizer.processes.actor(tid)
        return self.authorizer.hints.is_temp_file(actor, path, flags, mode) or self._saves_settings(actor, path)

    def _stage(
        self, parent: Node, name: bytes, mode: int, flags: int, ctx: RequestContext, unwanted: bool
    ) -> tuple[FileInfo, EntryAttributes] | None:
        actor = self.authorizer.processes.actor(ctx.pid)
        if actor.process is None or self.nodes.absent_folders(parent):
            return None
        node = self.staging.stage(parent, name, stat.S_IMODE(mode), ctx.umask, actor.process.command, unwanted)
        if node is None:
            return None
        return (file_info(self.track(os.dup(node.fd), node, flags, ctx.pid)), self.entry(parent, name))

    @handler
    async def mkdir(self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext) -> EntryAttributes:
        return await self._make(parent_inode, name, mode, ctx, lambda at: os.mkdir(name, mode & 0o7777, dir_fd=at))

    @handler
    async def mknod(self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext) -> EntryAttributes:
        return await self._make(parent_inode, name, mode, ctx, lambda at: os.mknod(name, mode, rdev, dir_fd=at))

    @handler
    async def symlink(self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext) -> EntryAttributes:
        def make(at: int) -> None:
            os.symlink(target, name, dir_fd=at)

        return await self._make(parent_inode, name, stat.S_IFLNK, ctx, make, os.fsdecode(target))

    async def _make(
        self,
        parent_inode: int,
        name: bytes,
        mode: int,
        ctx: RequestContext,
        make: Callable[[int], None],
        link_text: str | None = None,
    ) -> EntryAttributes:
        parent, kind = self.visible_folder(parent_inode), stat.S_IFMT(mode)
        bounce_at = () if kind == stat.S_IFSOCK else (parent.id,)  # `bind` does not retry
        authorization = await self.authorizer.admit(
            ctx.pid, lambda judge: judge.create(self.nodes.path_in(parent, name), kind, link_text=link_text), bounce_at
        )
        with authorization, callers_umask(ctx.umask):
            make(self._real_folder(parent))
        authorization.note_new_name()
        self.note_made(parent, name)
        return self.entry(parent, name)

    @handler
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        parent = self.visible_folder(parent_inode)
        if self.staging.named(parent, name):
            self.staging.drop(parent, name)
            return
        with suppress(DiscardError), await self._admit_removal(parent, name, ctx.pid, folder=False):
            self._remember_tokens(parent, name)
            os.unlink(name, dir_fd=self.nodes.fd(parent))

    @handler
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        parent = self.visible_folder(parent_inode)
        node, _ = self.nodes.find(parent, name)
        with suppress(PermissionError), os.scandir(proc_path(self.nodes.fd(node))) as listing:
            if node.overrides or any(listing):  # the call would fail anyway, so do not ask
                raise OSError(errno.ENOTEMPTY, "not empty")
        with await self._admit_removal(parent, name, ctx.pid, folder=True):
            os.rmdir(name, dir_fd=self.nodes.fd(parent))

    async def _admit_removal(self, parent: Node, name: bytes, tid: int, folder: bool) -> Authorization:
        return await self.authorizer.admit(
            tid, lambda judge: judge.delete(self.nodes.path_in(parent, name), folder), (parent.id,)
        )

    @handler
    async def rename(
        self, old_inode: int, old_name: bytes, new_inode: int, new_name: bytes, flags: int, ctx: RequestContext
    ) -> None:
        old_parent, new_parent = self.visible_folder(old_inode), self.visible_folder(new_inode)
        bounce_at = (old_parent.id, new_parent.id)
        exchange = bool(flags & RENAME_EXCHANGE)
        staged = self.staging.named(old_parent, old_name)
        if flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE) or (
            exchange and (staged or self.staging.named(new_parent, new_name))
        ):
            raise OSError(errno.EINVAL, "unsupported kind of rename")
        if staged:
            with suppress(DiscardError):
                await self._land(staged, new_parent, new_name, flags, ctx.pid, bounce_at)
            if (old_parent, old_name) != (new_parent, new_name):
                self.staging.drop(new_parent, new_name)
            self.staging.drop(old_parent, old_name)
            return

        def plan(judge: Judge) -> Intent:
            source, target = self.nodes.path_in(old_parent, old_name), self.nodes.path_in(new_parent, new_name)
            return judge.rename(source, target, exchange)

        ends = ((old_parent, old_name), (new_parent, new_name))
        if any(name in (parent.overrides or ()) and not self.staging.named(parent, name) for parent, name in ends):
            await self.authorizer.refuse_if_denied(ctx.pid, plan)
            raise OSError(errno.EBUSY, "a mount of the sandbox lies beneath it")
        try:
            admitted = await self.authorizer.admit(ctx.pid, plan, bounce_at)
        except DiscardError:
            if exchange or not self._is_judged_by_keys(self.nodes.path_in(old_parent, old_name)):
                raise
            return  # the file stays, so that the new content which follows its backup is judged against it
        with admitted as authorization:
            source, target = self.nodes.fd(old_parent), self._real_folder(new_parent)
            for parent, name in ends:
                self._remember_tokens(parent, name)
            if self._keeps_login(self.nodes.path_in(old_parent, old_name), new_parent, new_name):
                if not exchange:
                    os.unlink(old_name, dir_fd=source)
            elif authorization.intent.judged is None:
                renameat2(source, old_name, target, new_name, flags)
                for parent, name in ends[not exchange :]:
                    self._restore_tokens(parent, name, ctx.pid)
            else:
                mode = os.lstat(old_name, dir_fd=source).st_mode
                self._land_judged(authorization.intent, mode, target, new_name, flags)
                os.unlink(old_name, dir_fd=source)
            self.follow_move(authorization)
        if authorization.moves_to_side_file:
            authorization.note_new_name()
        self.staging.drop(new_parent, new_name)
        for parent, name in ends[not exchange :]:
            with suppress(OSError):
                self.nodes.forget(self.nodes.find(parent, name)[0], 0)

    def _saves_settings(self, actor: Actor, path: str) -> bool:
        """Whether a new file begins the save of one that is judged by its keys, which are not known until it lands."""
        saved = self.authorizer.hints.saved_by(actor, path, exclusive=False)
        return saved is not None and self._is_judged_by_keys(saved)

    def _is_judged_by_keys(self, path: str) -> bool:
        return key_rules(self.authorizer.policy, self.authorizer.policy.judge_write(path).content) is not None

    @handler
    async def link(self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext) -> EntryAttributes:
        node, parent = self.nodes.by_id[inode], self.visible_folder(new_parent_inode)
        if node.role == STAGED:
            await self._land(node, parent, new_name, RENAME_NOREPLACE, ctx.pid, (parent.id,))
            return self.entry(parent, new_name)

        def plan(judge: Judge) -> Intent:
            holder = proc_path(self.nodes.fd(node))
            return judge.link(self.nodes.paths(node), self.nodes.path_in(parent, new_name), holder)

        def plan_a_copy(judge: Judge) -> Intent:
            return judge.create(self.nodes.path_in(parent, new_name), node.kind)

        if self.authorizer.would_ask(ctx.pid, plan) and self.authorizer.is_granted(ctx.pid, plan_a_copy):
            raise OSError(errno.EXDEV, "a copy needs no further question")  # git and package managers then make one
        with await self.authorizer.admit(ctx.pid, plan, (parent.id,)) as authorization:
            source, target = self.nodes.fd(node), self._real_folder(parent)
            if authorization.intent.judged is None:
                os.link(proc_path(source), new_name, dst_dir_fd=target, follow_symlinks=True)
                self._restore_tokens(parent, new_name, ctx.pid)
            else:
                self._land_judged(authorization.intent, os.fstat(source).st_mode, target, new_name, RENAME_NOREPLACE)
        authorization.note_new_name()
        return self.entry(parent, new_name)

    async def _land(
        self, node: Node, parent: Node, name: bytes, flags: int, tid: int, bounce_at: tuple[int, ...]
    ) -> None:
        def plan(judge: Judge) -> Intent:
            holder, target = proc_path(self.nodes.fd(node)), self.nodes.path_in(parent, name)
            landed_before = node.role != STAGED
            return judge.link(self.nodes.paths(node), target, holder) if landed_before else judge.land(holder, target)

        command = self.staging.files[node].command if not tid else None
        try:
            authorization = await self.authorizer.admit(tid, plan, bounce_at, command)
        except PermissionError:
            if tid:
                self.staging.give_up(node)
            raise
        with authorization:
            folder = self._real_folder(parent)
            self._remember_tokens(parent, name)
            if self._keeps_login(proc_path(self.nodes.fd(node)), parent, name):
                return
            if authorization.intent.judged is not None:
                self._land_judged(authorization.intent, os.fstat(node.fd).st_mode, folder, name, flags)
                return
            self.staging.land(node, parent, name, replace=not flags & RENAME_NOREPLACE)
            self._restore_tokens(parent, name, tid)
            self.follow_move(authorization)

    def _remember_tokens(self, parent: Node, name: bytes) -> None:
        if self.tokens:
            self.tokens.remember(self.nodes.path_in(parent, name))

    def _keeps_login(self, holder: str, parent: Node, name: bytes) -> bool:
        """Whether the content at `holder` must not take this name."""
        file = self.tokens and self.tokens.paths.at(path := self.nodes.path_in(parent, name))
        return bool(self.tokens and file and file.agents and self.tokens.keeps_login(path, content_of(holder)))

    def _restore_tokens(self, parent: Node, name: bytes, tid: int) -> None:
        """Puts the real values into a file that has just got this name. Its open handles go on seeing stand-ins."""
        if self.tokens is None or not self.tokens.paths.at(path := self.nodes.path_in(parent, name)):
            return
        node, found = self.nodes.find(parent, name)
        handles = [file for file in self.files.values() if file.node is node]
        for file in handles:
            file.view = file.view if file.view and file.view.is_real else self.view_of(node, file.fd, 0)
        content = content_of(path) if node.kind == stat.S_IFREG else b""
        if (real := self.tokens.restored(path, content)) != content:
            self.authorizer.announce(Change(Operation.WRITE, path), tid)
            # Another hard link must not get them.
            if writers := [file for file in handles if file.writable and found.st_nlink == 1]:
                overwrite(writers[0].fd, real)
            else:
                put_copy_in_place(real, found.st_mode, self.nodes.fd(parent), name, 0)
        self.nodes.forget(node, 0)

    def _land_judged(self, intent: Intent, mode: int, folder: int, name: bytes, flags: int) -> None:
        """Lands a copy of the bytes that were judged, which no open handle of the sandbox's can change."""
        assert intent.judged is not None
        put_copy_in_place(self.for_host(intent, intent.judged), mode, folder, name, flags)

    async def settle_staged(self, older_than: float = 0) -> None:
        """Ask about each closed temp file that was neither renamed nor removed. Unless approved, it is set aside."""

        async def settle(node: Node, parent: Node, name: bytes) -> None:
            try:
                with suppress(OSError):  # the sandbox may remove it meanwhile
                    if node in self.staging.files and self.staging.files[node].unsaved:
                        await self._land(node, parent, name, 0, 0, ())
            finally:
                if kept := self.staging.set_aside(node):
                    path = self.nodes.path(node)
                    self.report_fault(
                        tr("{path} was not approved. Its content is kept as {kept}.", path=path, kept=kept)
                    )
                if self.staging.named(parent, name) is node:
                    self.staging.drop(parent, name)

        in_use = {file.node for file in self.files.values()}
        async with trio.open_nursery() as nursery:
            for closed in self.late_questions:
                nursery.start_soon(closed.wait)
            for node, staged in self.staging.files.items():
                if node.parent and node not in in_use and trio.current_time() - staged.since >= older_than:
                    nursery.start_soon(settle, node, node.parent, node.name)

    def _real_folder(self, node: Node) -> int:
        """A folder's descriptor, for an admitted change. Creates the folder if the host does not have it yet."""
        for absent in self.nodes.absent_folders(node):
            with suppress(FileExistsError):
                os.mkdir(absent.name, dir_fd=self.nodes.fd(absent.parent or absent))
        if self.nodes.absent_folders(node):
            raise OSError(errno.ENOTDIR, "the host has something else there")
        return self.nodes.fd(node)
