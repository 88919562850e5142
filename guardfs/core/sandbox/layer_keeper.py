"""The process that mounts a draft's layers in a sandbox that bubblewrap has built, and looks after them.

It joins the sandbox's namespaces, which needs neither root nor an option of bubblewrap's. It also does all that must
reach through a layer to the overlay: a thread of the guard that waited there would keep a killed guard from ending.

Run as a script by `python -I -S`, with a packet socket as its input. Once it has joined, the files that it sees are
the sandbox's, so it must import nothing more.
"""

import _socket
import ctypes
import errno
import fcntl
import marshal
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NS_GET_USERNS = 0xB701
CLONE_NEWNS, CLONE_NEWUSER = 0x2_0000, 0x1000_0000
OPEN_TREE, MOVE_MOUNT, FSOPEN, FSCONFIG, FSMOUNT, FSPICK = 428, 429, 430, 431, 432, 433  # on all architectures
SET_FLAG, SET_STRING, CREATE, RECONFIGURE = 0, 1, 6, 7
CLONE, AT_EMPTY_PATH, AT_RECURSIVE, FSPICK_EMPTY_PATH, BOTH_PATHS_EMPTY = 0x1, 0x1000, 0x8000, 0x8, 0x44
NOSUID_NODEV = 0x6
MNT_DETACH, UMOUNT_NOFOLLOW = 0x2, 0x8
LOCATE = os.O_PATH | os.O_NOFOLLOW
MAX_PACKET_BYTES = 1 << 17

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def locate(start: int, path: str, missing: int = 0) -> int:
    """Opens a path beneath a folder, and follows no link. With the file type `missing`, it makes what is not there."""
    place, names = os.dup(start), [name for name in path.split("/") if name]
    for depth, name in enumerate(names, 1):
        try:
            if missing and not os.access(name, os.F_OK, dir_fd=place, follow_symlinks=False):
                if missing == stat.S_IFDIR or depth < len(names):
                    os.mkdir(name, dir_fd=place)
                else:
                    os.mknod(name, dir_fd=place)
            inner = os.open(name, LOCATE, dir_fd=place)
        finally:
            os.close(place)
        place = inner
    return place


def make_layer(lowers: list[str], upper: str, work: str) -> int:
    """An overlayfs that is mounted nowhere yet. Descriptors name the folders, since a path's `:` is syntax."""
    context = checked(libc.syscall(FSOPEN, b"overlay", 0))
    paths = {b"lower": lowers, b"upper": [upper], b"work": [work]}
    folders = {key: [os.open(path, os.O_PATH) for path in each] for key, each in paths.items()}
    try:
        for key, stack in folders.items():
            value = b":".join(b"/proc/self/fd/%d" % folder for folder in stack)
            checked(libc.syscall(FSCONFIG, context, SET_STRING, key + b"dir", value, 0))
        checked(libc.syscall(FSCONFIG, context, SET_STRING, b"index", b"off", 0))
        checked(libc.syscall(FSCONFIG, context, SET_FLAG, b"userxattr", None, 0))
        checked(libc.syscall(FSCONFIG, context, CREATE, None, None, 0))
        layer = checked(libc.syscall(FSMOUNT, context, 0, NOSUID_NODEV))
    finally:
        for descriptor in (context, *(folder for stack in folders.values() for folder in stack)):
            os.close(descriptor)
    if os.fstatvfs(layer).f_flag & os.ST_RDONLY:  # the kernel's way to say that it cannot use the work folder
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))
    return layer


def clone(place: int, flags: int = 0) -> int:
    return checked(libc.syscall(OPEN_TREE, place, b"", CLONE | AT_EMPTY_PATH | flags))


def attach(mount: int, root: int, path: str) -> None:
    place = locate(root, path, missing=stat.S_IFMT(os.fstat(mount).st_mode))
    checked(libc.syscall(MOVE_MOUNT, mount, b"", place, b"", BOTH_PATHS_EMPTY))


def move_contents(source: int, name: str, target: int, new_name: str) -> None:
    """Renames a file or a folder. A folder that has a part below the layer is made anew, and its contents are moved."""
    try:
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    os.mkdir(new_name, 0o700, dir_fd=target)
    old = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=source)
    new = os.open(new_name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=target)
    try:
        status = os.fstat(old)
        while entries := os.listdir(old):
            for entry in entries:
                move_contents(old, entry, new, entry)
        os.chmod(new, stat.S_IMODE(status.st_mode))
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.rmdir(name, dir_fd=source)
    finally:
        os.close(old)
        os.close(new)


def copy_up(folder: int, name: str) -> None:
    """Setting a file's times to what they are makes the kernel copy it into the layer."""
    status = os.lstat(name, dir_fd=folder)
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=folder, follow_symlinks=False)
    if stat.S_ISDIR(status.st_mode):
        inner = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            for entry in os.listdir(inner):
                copy_up(inner, entry)
        finally:
            os.close(inner)


class Keeper:
    """Each public method is a request. It returns a value and descriptors."""

    def __init__(self) -> None:
        self.attached: dict[str, int] = {}
        self.alone: dict[str, int] = {}  # each layer with no other mount in it

    def mount(
        self,
        init_pid: int,
        layers: list[tuple[str, list[list[str]], str, str]],
        mounts: list[tuple[str, str, list[str]]],
    ) -> tuple[list[str], list[int]]:
        """Replaces mounts by layers. Returns the roots of those that lie directly on the host's folder, and opens them.

        A layer is its root, the stacks of lower folders to try, and its upper and work folders.
        A mount is its path, its layer's root, and the mounts directly in it. The outermost comes first.
        """
        namespace = os.open(f"/proc/{init_pid}/ns/mnt", os.O_RDONLY)
        checked(libc.setns(fcntl.ioctl(namespace, NS_GET_USERNS), CLONE_NEWUSER))
        checked(libc.unshare(CLONE_NEWNS))  # the host's folders, in a namespace in which this process may mount
        direct = []
        for root, lowers, upper, work in layers:
            for lower in lowers:
                try:
                    self.attached[root] = make_layer(lower, upper, work)
                    direct += [root] if lower[-1] == root else []
                    break
                except OSError:  # as for a folder with another mount in it
                    if lower == lowers[-1]:
                        raise
        checked(libc.setns(namespace, CLONE_NEWNS))
        top = os.open("/", os.O_PATH)
        ready = dict(self.attached)
        for path, root, inner_paths in mounts:
            inner = [(each, clone(locate(top, each), AT_RECURSIVE)) for each in inner_paths]
            checked(libc.umount2(os.fsencode(path), MNT_DETACH | UMOUNT_NOFOLLOW))
            attach(ready[path], top, path)
            if path == root:
                self.alone[root] = clone(ready[root])
                parts = (each for each, its_root, _ in mounts if its_root == root != each)
                ready |= {each: clone(locate(ready[root], each[len(root) :], stat.S_IFDIR)) for each in parts}
            for each, mount in inner:
                attach(mount, top, each)
        return direct, [self.alone[root] for root in direct]

    def refresh(self, root: str) -> tuple[None, list[int]]:
        """Makes a layer forget the names that nobody has open, which the kernel does whenever it is reconfigured."""
        context = checked(libc.syscall(FSPICK, self.attached[root], b"", FSPICK_EMPTY_PATH))
        try:
            checked(libc.syscall(FSCONFIG, context, RECONFIGURE, None, None, 0))
        finally:
            os.close(context)
        return None, []

    def remove(self, root: str, path: str) -> tuple[None, list[int]]:
        above, name = path[len(root) :].rsplit("/", 1)
        folder = locate(self.alone[root], above)
        try:
            os.unlink(name, dir_fd=folder)
        finally:
            os.close(folder)
        return None, []

    def rebuild(self, root: str, path: str) -> tuple[None, list[int]]:
        """Makes a folder anew within its layer, so that it can be renamed. All that can run out of room comes first."""
        above, name = path[len(root) :].rsplit("/", 1)
        folder, spare = locate(self.alone[root], above), f".guardfs-{os.urandom(4).hex()}"
        try:
            copy_up(folder, name)
            move_contents(folder, name, folder, spare)
            os.rename(spare, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            os.close(folder)
        return None, []


def main() -> None:
    channel, keeper = _socket.socket(fileno=0), Keeper()
    while packet := channel.recv(MAX_PACKET_BYTES):
        request, *arguments = marshal.loads(packet)
        reply: tuple[int, Any]
        try:
            value, descriptors = getattr(keeper, request)(*arguments)
            reply = 0, value
        except (OSError, RecursionError) as error:
            reply, descriptors = (getattr(error, "errno", None) or errno.EIO, None), []
        numbers = b"".join(bytes(ctypes.c_int(each)) for each in descriptors)
        channel.sendmsg([marshal.dumps(reply)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)] if numbers else [])


if __name__ == "__main__":
    main()
