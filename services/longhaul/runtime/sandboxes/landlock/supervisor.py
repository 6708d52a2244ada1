"""Starts one command under Landlock, and makes for it the calls that Landlock cannot judge.

    supervisor.py FD PROGRAM [ARGUMENT...]

Landlock rules connections by port and not by address, and does not rule a file's mode. So seccomp
hands each `connect` and `chmod` to this process, which is outside the sandbox. It never lets such a
call go on, since the command could change its arguments after they were read: it makes the call
itself, on its own copy of them, and a connected socket takes the place of the command's.
It also makes each TCP socket, tied to the loopback device, so no other machine reaches a server.

It runs under `python -I -S` before every command, and imports only what loads quickly.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import fcntl
import marshal
import os
import select
import struct
import sys

# The kernel's structures and requests, from linux/seccomp.h.
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_NEW_FD = struct.Struct("QIIII")
_RECEIVE, _SEND, _ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
_SET_FILTER, _WITH_LISTENER, _UNINTERRUPTED, _REPLACE_FD = 1, 8, 32, 1
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_CAPABILITIES_VERSION = 0x20080522
_LANDLOCK_RESTRICT_SELF = 446
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_BYTES, _ADDRESS_BYTES = 4096, 128
_CONNECT_SECONDS = 2
_COMMAND_NOT_FOUND = 127
_LISTENING = b"0A"
_MAPPED = bytes(10) + b"\xff\xff"
_LIBC = ctypes.CDLL(None, use_errno=True)


def main(argv: list[str]) -> int:
    with open(int(sys.argv[1]), "rb") as file:
        orders = marshal.loads(file.read())
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A daemon is still the command's own.
    ours, theirs = _socket.socketpair()
    if not (child := os.fork()):
        try:
            listener = _confine(orders["ruleset"], orders["filter"], orders["calls"]["seccomp"])
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))
            theirs.sendmsg([b"."], [rights])
            os.chdir(orders["cwd"])
            os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *argv], orders["env"])
        except OSError as error:
            print(f"{argv[0]}: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(_COMMAND_NOT_FOUND)
    theirs.close()
    for stream in (0, 1):  # They end when the command closes them.
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    if not (received := ours.recvmsg(1, _socket.CMSG_SPACE(4))[1]):
        return _COMMAND_NOT_FOUND
    listener = struct.unpack("i", received[0][2])[0]
    return _Supervisor(listener, orders["calls"], orders["writable"], orders["ports"]).run(child)


def _confine(ruleset: int, program: bytes, seccomp: int) -> int:
    """Gives the descriptor on which its calls arrive."""

    def checked(result: int) -> int:
        if result < 0:
            raise OSError(code := ctypes.get_errno(), f"cannot confine it: {os.strerror(code)}")
        return result

    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    checked(_LIBC.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    checked(_LIBC.capset(struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24)))
    checked(_LIBC.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
    code = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return checked(_LIBC.syscall(seccomp, _SET_FILTER, _WITH_LISTENER | _UNINTERRUPTED, described))


class _Supervisor:
    def __init__(
        self, listener: int, calls: dict[str, int], writable: list[bytes], ports: str
    ) -> None:
        self._listener = listener
        self._calls = {number: name for name, number in calls.items()}
        self._writable = tuple(each + b"/" for each in writable)
        self._ports = ports
        # By port, where in /proc the command has its listening socket, and which that is.
        self._own: dict[int, tuple[str, str]] = {}

    def run(self, child: int) -> int:
        exits, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        while True:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code
            poll = select.poll()
            for each in (exits, self._listener):
                poll.register(each, select.POLLIN)
            ready = dict(poll.poll())
            if exits in ready:
                os.read(exits, 4096)
            if ready.get(self._listener, 0) & select.POLLIN:
                try:  # noqa: SIM105
                    self._answer()
                except OSError:  # Its caller has been killed, or stopped.
                    pass

    def _answer(self) -> None:
        data = fcntl.ioctl(self._listener, _RECEIVE, bytes(_NOTIFICATION.size))
        call, pid, _, number, _, _, *given = _NOTIFICATION.unpack(data)
        first, result, code = ctypes.c_int(given[0]).value, 0, 0
        try:
            match self._calls[number]:
                case "connect":
                    size = min(given[2] & 0xFFFF_FFFF, _ADDRESS_BYTES)
                    self._connect(call, pid, first, _read(pid, given[1], size))
                case "socket":
                    result = self._new_socket(call, first, given[1])
                case "fchmod":
                    self._chmod(pid, first, b"", given[1])
                case "chmod":
                    self._chmod(pid, _AT_FDCWD, _text(pid, given[0]), given[1])
                case name:
                    nofollow = name == "fchmodat2" and bool(given[3] & _AT_SYMLINK_NOFOLLOW)
                    self._chmod(pid, first, _text(pid, given[1]), given[2], nofollow)
        except OSError as error:
            code = error.errno or errno.ETIMEDOUT
        except (ValueError, OverflowError, struct.error):
            code = errno.EINVAL
        fcntl.ioctl(self._listener, _SEND, _RESPONSE.pack(call, result, -code, 0))

    def _new_socket(self, call: int, family: int, flags: int) -> int:
        """Gives its number in the command. To untie it takes a capability."""
        new = _loopback_socket(family)
        try:
            new.setblocking(not flags & os.O_NONBLOCK)
            added = _NEW_FD.pack(call, 0, new.fileno(), 0, flags & os.O_CLOEXEC)
            return int(fcntl.ioctl(self._listener, _ADD_FD, bytearray(added)))
        finally:
            new.close()

    def _chmod(self, pid: int, at: int, path: bytes, mode: int, nofollow: bool = False) -> None:
        fd = self._open_own(pid, at, path, errno.EPERM, os.O_NOFOLLOW * nofollow)
        try:
            os.chmod(f"/proc/self/fd/{fd}", mode & 0o7777)
        finally:
            os.close(fd)

    def _open_own(self, pid: int, at: int, path: bytes, refusal: int, flags: int = 0) -> int:
        """What the path leads to as the command sees it, if that is the command's to write."""
        if path.startswith(b"/proc/self/"):
            path = b"/proc/%d/%b" % (pid, path.removeprefix(b"/proc/self/"))
        elif not path.startswith(b"/"):
            start = b"/proc/%d/%b" % (pid, b"cwd" if at == _AT_FDCWD else b"fd/%d" % at)
            path, flags = (start + b"/" + path, flags) if path else (start, 0)
        fd = os.open(path, os.O_PATH | flags)
        if not (os.readlink(b"/proc/self/fd/%d" % fd) + b"/").startswith(self._writable):
            os.close(fd)
            raise OSError(refusal, "")
        return fd

    def _connect(self, call: int, pid: int, fd: int, address: bytes) -> None:
        with open(f"/proc/{pid}/fdinfo/{fd}", "rb") as info:
            flags = int(info.read().partition(b"flags:")[2].split()[0], 8)
        (family,) = struct.unpack_from("H", address)
        if family not in (_socket.AF_UNIX, _socket.AF_INET, _socket.AF_INET6):
            raise OSError(errno.EAFNOSUPPORT, "")
        new = _socket.socket(family) if family == _socket.AF_UNIX else _loopback_socket(family)
        try:
            new.settimeout(_CONNECT_SECONDS)
            if family == _socket.AF_UNIX:
                self._connect_unix(new, pid, address[2:])
            else:
                new.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
                new.connect(self._destination(family, address))
            new.setblocking(not flags & os.O_NONBLOCK)
            replacement = _NEW_FD.pack(call, _REPLACE_FD, new.fileno(), fd, flags & os.O_CLOEXEC)
            fcntl.ioctl(self._listener, _ADD_FD, replacement)
        finally:
            new.close()

    def _connect_unix(self, new: _socket.socket, pid: int, path: bytes) -> None:
        if path.startswith(b"\0"):
            with open("/proc/net/unix", "rb") as table:
                name = [path.replace(b"\0", b"@")]
                rows = [row for row in map(bytes.split, table) if row[7:] == name]
            if not _held([row[6] for row in rows if int(row[3], 16)]):
                raise OSError(errno.ECONNREFUSED, "")
            return new.connect(path)
        fd = self._open_own(pid, _AT_FDCWD, path.partition(b"\0")[0], errno.EACCES)
        try:
            return new.connect(f"/proc/self/fd/{fd}")
        finally:
            os.close(fd)

    def _destination(self, family: int, address: bytes) -> tuple[str, int]:
        """A forwarded port of the worker's, or a server that the command has started."""
        (port,) = struct.unpack_from("!H", address, 2)
        host = address[4:8] if family == _socket.AF_INET else address[8:24]
        plain = host.removeprefix(_MAPPED)
        is_loopback = plain == bytes(15) + b"\1" or (len(plain) == 4 and plain[0] == 127)
        if any(plain) and not is_loopback:
            raise OSError(errno.ENETUNREACH, "")
        with open(self._ports, "rb") as file:
            forwarded = marshal.loads(file.read())
        if port in forwarded and len(plain) == 4:
            return "127.0.0.1" if family == _socket.AF_INET else "::ffff:127.0.0.1", forwarded[port]
        if not self._is_own(port):
            raise OSError(errno.ECONNREFUSED, "")
        return _socket.inet_ntop(family, host), port

    def _is_own(self, port: int) -> bool:
        """Whether the command holds every socket that listens on it."""
        if port in self._own and _target(self._own[port][0]) == self._own[port][1]:
            return True
        inodes = []
        for name in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
            with open(name, "rb") as table:
                next(table)
                for row in map(bytes.split, table):
                    if row[3] != _LISTENING:  # Those come first.
                        break
                    inodes += [row[9]] if int(row[1][-4:], 16) == port else []
        if found := _held(inodes):
            self._own[port] = found
        return bool(found)


def _loopback_socket(family: int) -> _socket.socket:
    new = _socket.socket(family)
    new.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
    return new


def _held(inodes: list[bytes]) -> tuple[str, str] | None:
    """Where a descendant has one of these sockets, if they have them all."""
    wanted, pids = {f"socket:[{int(each)}]" for each in inodes}, [str(os.getpid())]
    for pid in pids if wanted else ():
        try:
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/children") as children:
                    pids += children.read().split()
            for fd in os.listdir(f"/proc/{pid}/fd"):
                wanted.discard(target := _target(link := f"/proc/{pid}/fd/{fd}"))
                if not wanted:
                    return link, target
        except OSError:  # It has ended.
            continue
    return None


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""


def _read(pid: int, address: int, size: int) -> bytes:
    fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(fd, size, address)
    finally:
        os.close(fd)


def _text(pid: int, address: int) -> bytes:
    return _read(pid, address, _PATH_BYTES).partition(b"\0")[0]


if __name__ == "__main__":
    sys.exit(main(sys.argv[2:]))
