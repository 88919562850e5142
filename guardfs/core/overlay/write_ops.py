"""The overlay's operations on a file's content and attributes."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileInfo, RequestContext, SetattrFields

from guardfs.base.kernel import memfd_create
from guardfs.base.nofollow import closing_descriptor
from guardfs.base.paths import is_within_any
from guardfs.core.overlay.authorizer import Authorization, DiscardError, Plan
from guardfs.core.overlay.estale_retry import calls_by_path
from guardfs.core.overlay.handles import OpenFile
from guardfs.core.overlay.inodes import ABSENT, STAGED, Node, changed_lately, proc_path
from guardfs.core.overlay.intents import Intent, Judge
from guardfs.core.overlay.read_ops import ReadOps, handler
from guardfs.core.overlay.token_view import TokenView
from guardfs.core.secrets.private_keys import starts_like_key
from guardfs.core.secrets.token_files import overwrite

FORWARDED_FLAGS = os.O_ACCMODE | os.O_TRUNC | os.O_SYNC | os.O_DSYNC


class WriteOps(ReadOps):
    @cached_property
    def late_questions(self) -> set[trio.Event]:
        """One event for each question that no process waits for."""
        return set()

    def track(self, fd: int, node: Node, flags: int, tid: int, authorization: Authorization | None = None) -> OpenFile:
        """Register an open file. `authorization` has begun, and ends when the file is closed."""
        self.nodes.hold(node)
        file = self.files[fd] = OpenFile(fd, node, tid, flags, [authorization] if authorization else [])
        return file

    def view_of(self, node: Node, fd: int, tid: int) -> TokenView | None:
        """None for a file that holds no tokens, by all its known names."""
        if self.tokens is None or node.role == STAGED:
            return None
        paths = self.nodes.paths(node)
        path, file = next(((path, file) for path in paths if (file := self.tokens.paths.at(path))), (paths[0], None))
        if file is not None:
            is_own = self.tokens.is_login_of(file, self.authorizer.processes.actor(tid))
            return TokenView(self.tokens, path, file, fd, is_real=is_own and len(paths) == 1)
        file = self.tokens.paths.with_inode(os.fstat(fd))
        return file and TokenView(self.tokens, path, file, fd)

    def follow_move(self, authorization: Authorization) -> None:
        """Extend an approved move to the files that its program has open to write. Others' writes are judged."""
        approved, targets = authorization.approved_for, authorization.intent.change.paths
        if approved is None:
            return
        for file in self.files.values():
            if file.writable and is_within_any(self.nodes.path(file.node), targets):
                if self.authorizer.processes.actor(file.opener).identity == approved.identity:
                    file.authorizations.append(authorization.begin())
                else:
                    file.moved = True

    def close_all(self) -> None:
        """Close every file. The kernel sends no `release` once the mount is gone."""
        for fh in list(self.files):
            self._close(fh)

    async def open_node(self, node: Node, flags: int, tid: int) -> FileInfo:
        changing = flags & os.O_ACCMODE != os.O_RDONLY or flags & os.O_TRUNC

        def plan(judge: Judge) -> Intent:
            paths = self.nodes.paths(node)
            if not changing:
                return judge.read(paths)
            intent = judge.write(paths, flags)
            may_be_the_same = intent.findings[0][2].rewritable and self.authorizer.would_ask(tid, lambda _: intent)
            return judge.write(paths, flags, granted=False) if may_be_the_same else intent

        if node.role == STAGED:
            file = self.track(os.open(proc_path(node.fd), flags & FORWARDED_FLAGS), node, flags, tid)
            self.staging.mirror(node)
            return file_info(file)
        with self._held(node):
            try:
                fd, authorization = await self._open_locked(node, flags, tid, plan)
            except DiscardError:
                return file_info(self.track(memfd_create("discarded"), node, flags, tid))
            judged = authorization.intent.judges_writes
            authorization.begin()
            try:
                view = self.view_of(node, fd, tid)
                with authorization.applying():
                    if flags & os.O_TRUNC and not judged and not (view and view.postpones_truncation()):
                        os.close(os.open(proc_path(fd), os.O_WRONLY | os.O_TRUNC))
            except BaseException:
                self.locks.close(node, fd)
                authorization.end()
                raise
            file = self.track(fd, node, flags, tid, authorization)
            file.view = view
        if not changing:
            self._show_own_copy(file, os.fstat(fd))
        elif not judged and self.own_keys.drop(authorization.intent.change.path):
            # The writer must edit the host's content, so the kernel must forget the copy's size.
            pyfuse3.invalidate_inode(pyfuse3.InodeT(node.id), attr_only=True)
        file.judged_whole = judged
        file.owes_truncation = judged and bool(flags & os.O_TRUNC)
        if judged and (process := self.authorizer.processes.actor(tid).process):
            file.command = process.command
        if flags & os.O_TRUNC:
            node.size = 0
        return file_info(file)

    async def _open_locked(self, node: Node, flags: int, tid: int, plan: Plan) -> tuple[int, Authorization]:
        """Admits and opens a file, without truncating it. A writer first waits for the host's locks on it."""
        needs_lock = flags & (os.O_ACCMODE | os.O_TRUNC) or self.locks.locks_readers(tid)
        had_name = needs_lock and os.fstat(node.fd).st_nlink
        authorization = await self.authorizer.admit(tid, plan)
        fd = os.open(proc_path(node.fd), flags & FORWARDED_FLAGS & ~os.O_TRUNC)
        try:
            if needs_lock and not self.locks.take(node, fd, flags):
                await self.locks.wait(node, fd, flags, tid)
                authorization = await self.authorizer.admit(tid, plan)  # the lock's holder may have changed the file
            if had_name and not os.fstat(fd).st_nlink:
                raise OSError(errno.ESTALE, "the host replaced it during the pause")
            if needs_lock and not flags & os.O_TRUNC:  # the size that the kernel has is from before the lock
                with suppress(FileNotFoundError):
                    pyfuse3.invalidate_inode(pyfuse3.InodeT(node.id), attr_only=True)
        except BaseException:
            self.locks.close(node, fd)
            raise
        return fd, authorization

    @handler
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        self.check_handle_limit(ctx.pid)
        node = self.nodes.by_id[inode]
        self.check_fresh(node, found := os.fstat(self.nodes.fd(node)), ctx.pid)
        needs_lock = flags & (os.O_ACCMODE | os.O_TRUNC) or self.locks.locks_readers(ctx.pid)
        if needs_lock or node.aliases or (fd := self._open_plain_file(node, found)) is None:
            node.pages = 0
            return await self.open_node(node, flags, ctx.pid)
        file = self.track(fd, node, flags, ctx.pid)
        if self._show_own_copy(file, found):
            return file_info(file)
        unchanged = found.st_ctime_ns == node.pages
        if not unchanged:
            node.pages = 0 if changed_lately(found) else found.st_ctime_ns
        return FileInfo(pyfuse3.FileHandleT(fd), False, unchanged)

    def _open_plain_file(self, node: Node, found: os.stat_result) -> int | None:
        """Opens a file to read, unless it needs a verdict or may hold tokens."""
        path, tokens = self.nodes.path(node), self.tokens and self.tokens.paths
        if tokens and (tokens.was_found(path) or tokens.with_inode(found)):
            return None
        if found.st_ctime_ns == node.pages and path == node.plain_path:
            return self.nodes.open(node, os.O_RDONLY)
        if not self.authorizer.reads_freely(path) or (tokens and tokens.at(path)):
            return None
        fd, is_plain = self.nodes.open(node, os.O_RDONLY), False
        try:
            is_plain = not starts_like_key(fd, found)
        finally:
            if not is_plain:
                os.close(fd)
        node.plain_path = path
        return fd if is_plain else None

    def _show_own_copy(self, file: OpenFile, found: os.stat_result) -> bool:
        """Points a file that was opened to read at the sandbox's own copy, if there is one."""
        if (copy := self.own_keys.copy_of(file.node, found)) is None:
            return False
        with open(memfd_create("own copy"), "wb") as memory:
            memory.write(copy)
            os.dup2(memory.fileno(), file.fd, inheritable=False)
        file.node.pages = 0
        return True

    def for_host(self, intent: Intent, content: bytes) -> bytes:
        """What lands of an admitted file's content. The rest goes into the sandbox's own copy."""
        if intent.split is None:
            return content
        self.own_keys.save(intent.change.paths[-1], content, intent.split)
        return intent.split.for_host

    @handler
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        file = self.files[fh]
        if file.writes_freely:
            with _applying(file):
                written = file.write(off, buf)
            if file.node.role == STAGED:
                self.staging.mirror(file.node, off, buf[:written])
            return written
        replaces_all = off == 0 and (file.owes_truncation or len(buf) >= self.own_keys.size_of(file.node, os.fstat(fh)))
        whole = buf if file.judged_whole and replaces_all and not file.flags & os.O_APPEND else None
        file.has_written = True
        if whole is not None and self.tokens and file.view:
            buf = whole = self.tokens.restored(path := self.nodes.path(file.node), whole)
            if self.tokens.keeps_login(path, whole):
                return len(buf)

        def plan(judge: Judge) -> Intent:
            return judge.fill(self.nodes.path(file.node), whole)

        with await self.authorizer.admit(file.opener, plan) as authorization:
            if authorization.intent.split is None:
                self.own_keys.drop(authorization.intent.change.path)
            landing = self.for_host(authorization.intent, buf)
            if whole is None:
                return file.write(off, landing)
            overwrite(fh, landing)
            file.node.size = max(file.node.size, len(landing))
        return len(buf)

    @handler
    async def fsync(self, fh: int, datasync: bool) -> None:
        await trio.to_thread.run_sync(os.fdatasync if datasync else os.fsync, fh)

    fsyncdir = fsync

    @handler
    async def release(self, fh: int) -> None:
        file = self.files.get(fh)
        if file is not None and file.owes_truncation and not file.has_written:
            await self._truncate_late(file)
        if fh in self.files:
            self._close(fh)

    async def _truncate_late(self, file: OpenFile) -> None:
        """Ask about a file that was opened with its writes to be judged, and then only emptied. Nobody waits."""

        def plan(judge: Judge) -> Intent:
            return judge.resize(self.nodes.paths(file.node))

        if os.fstat(file.fd).st_size:
            self.late_questions.add(closed := trio.Event())
            try:
                with suppress(OSError), await self.authorizer.admit(0, plan, command=file.command):
                    os.truncate(proc_path(self.nodes.fd(file.node)), 0)
            finally:
                self.late_questions.remove(closed)
                closed.set()

    def _close(self, fh: int) -> None:
        file = self.files.pop(fh)
        if file.is_plain:
            self.nodes.let_go(file.node)
            try:  # noqa: SIM105 (`suppress` would take as long as all the rest)
                os.close(fh)
            except OSError:
                pass
            return
        if file.view:
            file.view.close()
        with suppress(OSError):
            if file.remove_if_empty and file.node.parent and not os.fstat(fh).st_size:
                folder = self.nodes.fd(file.node.parent)
                if os.path.samestat(os.lstat(file.node.name, dir_fd=folder), os.fstat(fh)):
                    os.unlink(file.node.name, dir_fd=folder)
        inode = 0
        with suppress(OSError):
            inode = os.fstat(fh).st_ino if file.writable else 0
        try:
            for authorization in file.authorizations:
                authorization.end(inode=inode)
        finally:
            self.locks.close(file.node, fh)  # last, so that the host's next write is not recorded as the sandbox's
        self.nodes.let_go(file.node)

    @handler
    async def setattr(
        self, inode: int, attr: EntryAttributes, fields: SetattrFields, fh: int | None, ctx: RequestContext
    ) -> EntryAttributes:
        node = self.nodes.by_id[inode]
        file = None if fh is None else self.files.get(fh)
        with self._held(node), suppress(DiscardError):
            found = os.fstat(self.nodes.fd(node))
            if file is not None and file.resizes_freely and _only_resizes(attr, fields, found):
                with _applying(file):
                    file.resize(attr.st_size)
            elif file is not None and file.judged_whole and self._keeps_size(node, attr, fields, found):
                pass  # Bun follows its write with this
            elif file is not None and file.judged_whole and not file.has_written and _empties(attr, fields, found):
                file.owes_truncation = True
            elif _only_times(fields) and any(each.node is node and each.judged_whole for each in self.files.values()):
                pass  # Node's copy sets them before it writes
            elif fields.update_size or _differs(attr, fields, found):
                with await self._admit_attributes(node, ctx.pid, resizes=fields.update_size):
                    _apply(proc_path(self.nodes.fd(node)), attr, fields)
                    if fields.update_size:
                        self._resize(node, attr.st_size, ctx.pid)
            self.staging.mirror(node)
        return self.attributes(node, os.fstat(self.nodes.fd(node)))

    def _resize(self, node: Node, size: int, tid: int) -> None:
        with closing_descriptor(os.open(proc_path(self.nodes.fd(node)), os.O_WRONLY)) as fd:
            OpenFile(fd, node, tid, os.O_WRONLY, view=self.view_of(node, fd, tid)).resize(size)

    def _keeps_size(self, node: Node, attr: EntryAttributes, fields: SetattrFields, found: os.stat_result) -> bool:
        return _only_resizes(attr, fields, found) and attr.st_size == self.own_keys.size_of(node, found)

    @handler
    async def setxattr(self, inode: int, name: bytes, value: bytes, ctx: RequestContext) -> None:
        node = self._attribute_holder(inode)
        with suppress(OSError):
            if os.getxattr(proc_path(self.nodes.fd(node)), name) == value:
                return
        with self._held(node), await self._admit_attributes(node, ctx.pid):
            os.setxattr(proc_path(self.nodes.fd(node)), name, value)

    @handler
    async def removexattr(self, inode: int, name: bytes, ctx: RequestContext) -> None:
        node = self._attribute_holder(inode)
        try:
            os.getxattr(proc_path(self.nodes.fd(node)), name)
        except OSError as error:
            if error.errno == errno.ENODATA and name.startswith(b"system.posix_acl"):
                return
            raise
        with self._held(node), await self._admit_attributes(node, ctx.pid):
            os.removexattr(proc_path(self.nodes.fd(node)), name)

    def _attribute_holder(self, inode: int) -> Node:
        node = self.nodes.by_id[inode]
        if node.kind == stat.S_IFLNK:
            raise OSError(errno.EPERM, "a symlink takes no attributes")
        return node

    async def _admit_attributes(self, node: Node, tid: int, resizes: bool = False) -> AbstractContextManager[object]:
        def plan(judge: Judge) -> Intent:
            paths = self.nodes.paths(node)
            return judge.resize(paths) if resizes else judge.metadata(paths, folder)

        if node.role == STAGED:
            return nullcontext()
        if node.role == ABSENT:
            raise DiscardError(errno.EACCES, "the host has no such folder")
        folder = node.kind == stat.S_IFDIR
        on_the_way = ((node.parent or node).id, node.id) if folder else ((node.parent or node).id,)
        return await self.authorizer.admit(tid, plan, on_the_way if calls_by_path(tid) else ())

    @contextmanager
    def _held(self, node: Node) -> Iterator[None]:
        self.nodes.hold(node)
        try:
            yield
        finally:
            self.nodes.let_go(node)


def file_info(file: OpenFile) -> FileInfo:
    # All who have a file open share its cached pages, so real tokens must stay out of those.
    is_real = bool(file.view and file.view.is_real)
    return FileInfo(fh=pyfuse3.FileHandleT(file.fd), keep_cache=False, direct_io=is_real)


def _applying(file: OpenFile) -> AbstractContextManager[None]:
    latest = file.authorizations[-1] if file.authorizations else None
    return latest.applying(file.fd) if latest and latest.permit else nullcontext()


def _only_resizes(attr: EntryAttributes, fields: SetattrFields, found: os.stat_result) -> bool:
    """Whether only the size changes. A resize drops the set-id bits by itself."""
    adds_to_mode = fields.update_mode and attr.st_mode & ~found.st_mode
    return fields.update_size and not (adds_to_mode or fields.update_uid or fields.update_gid)


def _empties(attr: EntryAttributes, fields: SetattrFields, found: os.stat_result) -> bool:
    return _only_resizes(attr, fields, found) and attr.st_size == 0


def _only_times(fields: SetattrFields) -> bool:
    return not (fields.update_size or fields.update_mode or fields.update_uid or fields.update_gid)


def _differs(attr: EntryAttributes, fields: SetattrFields, found: os.stat_result) -> bool:
    return (
        (fields.update_mode and stat.S_IMODE(attr.st_mode) != stat.S_IMODE(found.st_mode))
        or (fields.update_uid and attr.st_uid != found.st_uid)
        or (fields.update_gid and attr.st_gid != found.st_gid)
        or (fields.update_atime and attr.st_atime_ns != found.st_atime_ns)
        or (fields.update_mtime and attr.st_mtime_ns != found.st_mtime_ns)
    )


def _apply(path: str, attr: EntryAttributes, fields: SetattrFields) -> None:
    """Sets all but the size."""
    if fields.update_uid or fields.update_gid:
        os.chown(path, attr.st_uid if fields.update_uid else -1, attr.st_gid if fields.update_gid else -1)
    if fields.update_mode:
        os.chmod(path, stat.S_IMODE(attr.st_mode))
    if not fields.update_size and (fields.update_atime or fields.update_mtime):
        found = os.stat(path)
        atime = attr.st_atime_ns if fields.update_atime else found.st_atime_ns
        mtime = attr.st_mtime_ns if fields.update_mtime else found.st_mtime_ns
        try:
            os.utime(path, ns=(atime, mtime))
        except PermissionError:
            os.utime(path)  # on another user's file, the kernel has let only "now" through
