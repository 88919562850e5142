"""Turns the arguments of a paused system call into a `FileCall`. Each write in the sandbox pays for this."""

import os
import re
import struct
from collections.abc import Callable
from functools import partial
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_IMODE, S_ISREG

from guardfs.core.syscalls.call_reader import AT_FDCWD, CallReader
from guardfs.core.syscalls.file_calls import Action, FileCall
from guardfs.core.syscalls.resolver import Place, Resolver, TooDeepError
from guardfs.core.syscalls.seccomp import WRITING_FLAGS, Notification

_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = 0x100, 0x400
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_RESOLVE_IN_ROOT = 0x10
_OPEN_HOW = struct.Struct("=Q8xQ")
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
_FSCONFIG_SET_FD = 5
_PLANT_NOTHING = ("unlink", "unlinkat", "rmdir", "mkdir", "mkdirat")  # so `rm -r` can clear a tree of any depth
# Only in a layer do these matter: each copies its file up.
_TOUCH_BY_PATH = ("utime", "utimes", "chown", "chown32", "setxattr", "removexattr")
_TOUCH_A_LINK = ("lchown", "lchown32", "lsetxattr", "lremovexattr")
_TOUCH_BY_DESCRIPTOR = ("fchown", "fchown32", "fsetxattr", "fremovexattr")
_MOUNT_OPTION = re.compile(r"(?:\\.|[^,])+", re.DOTALL)
_ESCAPED = re.compile(r"\\(.?)", re.DOTALL)


class Decoder:
    """For one thread. A call decodes to None if it changes no native folder, or is bound to fail."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._reader = CallReader()
        self._tid = 0
        here = AT_FDCWD
        # Each is given the call's six arguments.
        self.calls: dict[str, Callable[..., FileCall | None]] = {
            "open": lambda path, flags, *_: self._open(here, path, flags),
            "creat": lambda path, *_: self._open(here, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC),
            "openat": lambda folder, path, flags, *_: self._open(folder, path, flags),
            "openat2": lambda folder, path, how, *_: self._open_how(folder, path, how),
            "truncate": lambda path, *_: self._open(here, path, os.O_WRONLY | os.O_TRUNC),
            "truncate64": lambda path, *_: self._open(here, path, os.O_WRONLY | os.O_TRUNC),
            "mkdir": lambda path, *_: self._make(here, path, S_IFDIR),
            "mkdirat": lambda folder, path, *_: self._make(folder, path, S_IFDIR),
            "mknod": lambda path, mode, *_: self._make(here, path, S_IFMT(mode & 0xFFFF) or S_IFREG),
            "mknodat": lambda folder, path, mode, *_: self._make(folder, path, S_IFMT(mode & 0xFFFF) or S_IFREG),
            "symlink": lambda text, path, *_: self._make(here, path, S_IFLNK, text),
            "symlinkat": lambda text, folder, path, *_: self._make(folder, path, S_IFLNK, text),
            "unlink": lambda path, *_: self._remove(here, path),
            "rmdir": lambda path, *_: self._remove(here, path),
            "unlinkat": lambda folder, path, *_: self._remove(folder, path),
            "rename": lambda old, new, *_: self._rename(here, old, here, new, 0),
            "renameat": lambda old_at, old, new_at, new, *_: self._rename(old_at, old, new_at, new, 0),
            "renameat2": lambda *arguments: self._rename(*arguments[:5]),
            "link": lambda old, new, *_: self._link(here, old, here, new, 0),
            "linkat": lambda *arguments: self._link(*arguments[:5]),
            "chmod": lambda path, mode, *_: self._set_mode(here, path, mode, 0),
            "fchmod": lambda file, mode, *_: self._set_mode(file, None, mode, 0),
            "fchmodat": lambda folder, path, mode, *_: self._set_mode(folder, path, mode, 0),
            "fchmodat2": lambda *arguments: self._set_mode(*arguments[:4]),
        }
        if resolver.plan.layers:
            self.calls |= {
                **dict.fromkeys(_TOUCH_BY_PATH, lambda path, *_: self._touch(here, path, 0)),
                **dict.fromkeys(_TOUCH_A_LINK, lambda path, *_: self._touch(here, path, _AT_SYMLINK_NOFOLLOW)),
                **dict.fromkeys(_TOUCH_BY_DESCRIPTOR, lambda file, *_: self._touch(file, 0, 0)),
                "futimesat": lambda folder, path, *_: self._touch(folder, path, 0),
                "utimensat": lambda folder, path, _, flags, *__: self._touch(folder, path, flags),
                "utimensat_time64": lambda folder, path, _, flags, *__: self._touch(folder, path, flags),
                "fchownat": lambda folder, path, *rest: self._touch(folder, path, rest[2]),
            }

    def decode(self, notification: Notification) -> FileCall | None:
        """Raises `OSError` where the caller's memory or descriptors cannot be read."""
        self._tid = notification.tid
        try:
            return self.calls[notification.call](*notification.arguments)
        except TooDeepError:
            if notification.call in _PLANT_NOTHING:
                return None
            raise

    def upper_layer(self, notification: Notification) -> Place | None:
        """The native folder that an overlayfs mount would write to. No later call would name that folder."""
        self._tid = notification.tid
        read, arguments = partial(self._reader.path_at, self._tid), notification.arguments
        uppers = []
        if notification.call == "mount" and arguments[2] and arguments[4] and read(arguments[2]) == "overlay":
            options = (option.partition("=") for option in _MOUNT_OPTION.findall(read(arguments[4])))
            uppers = [value for key, _, value in options if key == "upperdir"]
        elif notification.call == "fsconfig" and arguments[2] and read(arguments[2]) == "upperdir":
            if arguments[1] & 0xFFFF_FFFF == _FSCONFIG_SET_FD:
                return self._place(arguments[4], None)
            uppers = [read(arguments[3])]
        places = (self._resolver.place(self._tid, AT_FDCWD, _ESCAPED.sub(r"\1", each), True) for each in uppers)
        return next(filter(None, places), None)

    def _place(self, folder: int, address: int | None, follow: bool = False, in_root: bool = False) -> Place | None:
        path = "" if address is None else self._reader.path_at(self._tid, address)
        descriptor = (folder + 0x8000_0000 & 0xFFFF_FFFF) - 0x8000_0000  # the kernel reads it as an `int`
        return self._resolver.place(self._tid, descriptor, path, follow, in_root)

    def _open_how(self, folder: int, path: int, how: int) -> FileCall | None:
        flags, resolving = _OPEN_HOW.unpack(self._reader.bytes_at(self._tid, how, _OPEN_HOW.size))
        return self._open(folder, path, flags, bool(resolving & _RESOLVE_IN_ROOT)) if flags & WRITING_FLAGS else None

    def _open(self, folder: int, path: int, flags: int, in_root: bool = False) -> FileCall | None:
        is_exclusive = flags & _EXCLUSIVE == _EXCLUSIVE
        place = self._place(folder, path, not (is_exclusive or flags & os.O_NOFOLLOW), in_root)
        if place is None or flags & os.O_PATH:
            return None
        if place.found is None:
            if not flags & os.O_CREAT or place.by_descriptor:
                return None
            return FileCall(Action.CREATE, place.path, None, self._tid, None, None, S_IFREG, flags)
        if is_exclusive or not S_ISREG(place.found.st_mode) or not flags & (os.O_ACCMODE | os.O_TRUNC):
            return None
        action = Action.TRUNCATE if flags & os.O_TRUNC else Action.MODIFY
        return FileCall(action, place.path, place.found, self._tid, None, None, 0, flags, None, place.by_descriptor)

    def _make(self, folder: int, path: int, file_type: int, text: int | None = None) -> FileCall | None:
        if (place := self._place(folder, path)) is None or place.found is not None:
            return None
        link_text = None if text is None else self._reader.path_at(self._tid, text)
        return FileCall(Action.CREATE, place.path, None, self._tid, None, None, file_type, os.O_EXCL, link_text)

    def _remove(self, folder: int, path: int) -> FileCall | None:
        if (place := self._place(folder, path)) is None or place.found is None:
            return None
        return FileCall(Action.REMOVE, place.path, place.found, self._tid)

    def _rename(self, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> FileCall | None:
        if (source := self._place(old_folder, old)) is None or source.found is None:
            return None
        if source.path == source.root:  # a mount point, which goes nowhere unless the guard takes the mount off
            return FileCall(Action.REMOVE, source.path, source.found, self._tid)
        target = self._place(new_folder, new)
        if target is None or target.path == source.path:
            return None
        if target.root != source.root and target.path not in self._resolver.plan.undrafted_files:
            return None
        if flags & (_RENAME_NOREPLACE if target.found else _RENAME_EXCHANGE):
            return None
        action = Action.EXCHANGE if flags & _RENAME_EXCHANGE else Action.RENAME
        return FileCall(action, source.path, source.found, self._tid, target.path, target.found)

    def _link(self, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> FileCall | None:
        if (source := self._place(old_folder, old, bool(flags & _AT_SYMLINK_FOLLOW))) is None:
            return None
        if (target := self._place(new_folder, new)) is None or target.found or target.root != source.root:
            return None
        if source.found is not None:
            return FileCall(Action.LINK, source.path, source.found, self._tid, target.path)
        # An `O_TMPFILE` gets its first name.
        return (
            FileCall(Action.CREATE, target.path, None, self._tid, file_type=S_IFREG) if source.by_descriptor else None
        )

    def _set_mode(self, folder: int, path: int | None, mode: int, flags: int) -> FileCall | None:
        place = self._place(folder, path, not flags & _AT_SYMLINK_NOFOLLOW)
        if place is None or place.found is None:
            return None
        if S_IMODE(place.found.st_mode) == mode & 0o7777 and place.root not in self._resolver.plan.layers:
            return None
        return FileCall(Action.SET_MODE, place.path, place.found, self._tid, by_descriptor=place.by_descriptor)

    def _touch(self, folder: int, path: int, flags: int) -> FileCall | None:
        place = self._place(folder, path or None, not flags & _AT_SYMLINK_NOFOLLOW)
        if place is None or place.found is None or place.root not in self._resolver.plan.layers:
            return None
        return FileCall(Action.SET_MODE, place.path, place.found, self._tid, by_descriptor=place.by_descriptor)
