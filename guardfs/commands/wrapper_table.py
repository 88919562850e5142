"""The programs that start another command after options of their own, and what those options are."""

from typing import NamedTuple

from guardfs.commands.invocation import VALUED


class Wrapper(NamedTuple):
    valued: str = ""  # flags that take a value
    own_operands: int = 0  # operands that come before the command
    text_flags: str = ""  # flags whose value is shell text
    folder_flags: str = ""  # flags that name the command's folder
    idle_flags: str = ""  # flags with which it starts nothing
    joins: bool = False  # It hands its operands to a shell as one text.
    remote: bool = False  # The command runs on another machine or in a container.


_NPX = Wrapper("-p --package --registry --cache -w --workspace --prefix --scope --loglevel", text_flags="-c --call")
_UV = Wrapper(
    "-p -w --python --with --with-editable --with-requirements --from --project --package --extra --group --env-file "
    "--index --index-url --only-group --no-group --default-index --extra-index-url -i --find-links -f --constraints "
    "-c --overrides --exclude-newer --refresh-package --prerelease --cache-dir",
    folder_flags="--directory",
)
_CONDA = Wrapper("-n -p --name --prefix", folder_flags="--cwd")
_CONTAINER = Wrapper(
    "-e -u -w -v -p -m -h -l --env --env-file --user --workdir --volume --publish --name --network --entrypoint "
    "--mount --platform --label --index --memory --cpus",
    own_operands=1,
    remote=True,
)
_PLAIN = (
    "nohup setsid builtin busybox toybox chronic unbuffer fakeroot eatmydata catchsegv valgrind torsocks caffeinate "
    "dbus-run-session corepack noglob nocorrect tini dumb-init cross-env firejail systemd-inhibit prlimit "
    "shx retry microk8s k3s k0s lima"
)
WRAPPERS = dict.fromkeys(_PLAIN.split(), Wrapper()) | {
    "env": Wrapper("-u -a --unset --argv0", folder_flags="-C --chdir"),
    "command": Wrapper(idle_flags="-v -V"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f -o --format --output"),
    "timeout": Wrapper("-s -k --signal --kill-after", 1),
    "nice": Wrapper("-n --adjustment"),
    "ionice": Wrapper("-c -n --class --classdata", idle_flags="-p --pid"),
    "chrt": Wrapper("-T -P -D", 1, idle_flags="-p --pid"),
    "taskset": Wrapper("", 1, idle_flags="-p --pid"),
    "numactl": Wrapper("-N -m -C -i -p"),
    "cpulimit": Wrapper("-l --limit"),
    "stdbuf": Wrapper("-i -o -e --input --output --error"),
    "flock": Wrapper("-w -E --timeout --wait --conflict-exit-code", 1, "-c --command"),
    "watch": Wrapper("-n -q --interval --equexit", joins=True),
    "strace": Wrapper("-e -o -p -s -u -E -P -a -I -b"),
    "ltrace": Wrapper("-e -o -p -s -u -l -n"),
    "script": Wrapper("-O -I -B -T", 1, "-c --command"),
    "entr": Wrapper(joins=True),
    "watchexec": Wrapper("-e -w -i -f --exts --watch --ignore --filter", joins=True),
    "hyperfine": Wrapper("-w -r -m --warmup --runs", text_flags="-p -s -c --prepare --setup --cleanup", joins=True),
    "concurrently": Wrapper("-n -c --names --prefix-colors"),
    "nodemon": Wrapper("-e -w -i -d --ext --watch --ignore --delay", 99, "-x --exec"),
    "cross-env-shell": Wrapper(joins=True),
    "screen": Wrapper("-S -c -t", idle_flags="-r -x -X -ls"),
    "perf stat": Wrapper("-e -o -r"),
    "perf record": Wrapper("-e -o -F"),
    "xvfb-run": Wrapper("-n -s -e -f --server-num --server-args"),
    "proxychains": Wrapper("-f"),
    "proxychains4": Wrapper("-f"),
    "sshpass": Wrapper("-p -f -d -P"),
    "faketime": Wrapper("", 1),
    "setarch": Wrapper("", 1),
    "unshare": Wrapper("-S -G -R", folder_flags="-w --wd"),
    "nsenter": Wrapper("-t -S -G --target"),
    "setpriv": Wrapper("--reuid --regid --groups"),
    "systemd-run": Wrapper("-u -p -E --unit --property --setenv --slice"),
    "chroot": Wrapper("", 1, remote=True),
    "dotenv": Wrapper("-e -f -v -c"),
    "sudo": Wrapper(VALUED["sudo"], folder_flags="-D --chdir", idle_flags="-l --list -e --edit"),
    "doas": Wrapper("-u -C"),
    "pkexec": Wrapper("--user"),
    "run0": Wrapper("-u -g --user --group", folder_flags="-D --chdir"),
    "gosu": Wrapper("", 1),
    "su": Wrapper("-s -g -G --shell", 1, "-c --command"),
    "runuser": Wrapper("-u -g -s --user", 0, "-c --command"),
    "sg": Wrapper("", 1, "-c", joins=True),
    "nix-shell": Wrapper("", 99, "--run --command"),
    "ssh": Wrapper("-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -Q -R -S -W -w", 1, joins=True, remote=True),
    "npx": _NPX,
    "pnpx": _NPX,
    "bunx": _NPX,
    "uvx": _UV,
    "npm exec": _NPX,
    "npm x": _NPX,
    "pnpm exec": Wrapper(),
    "pnpm dlx": _NPX,
    "yarn exec": Wrapper(joins=True),
    "yarn dlx": _NPX,
    "bun x": _NPX,
    "uv run": _UV,
    "uv tool run": _UV,
    "conda run": _CONDA,
    "mamba run": _CONDA,
    "micromamba run": _CONDA,
    "nvm exec": Wrapper("", 1),
    "volta run": Wrapper("--node --npm --pnpm --yarn --env"),
    "direnv exec": Wrapper("", 1),
    "rustup run": Wrapper("", 1),
    "git submodule foreach": Wrapper(joins=True),
    "git bisect run": Wrapper(),
    "git rebase": Wrapper("--onto -s -X", 99, "-x --exec"),
    "tmux new": Wrapper("-s -n -t -x -y", folder_flags="-c", joins=True),
    "tmux new-session": Wrapper("-s -n -t -x -y", folder_flags="-c", joins=True),
    "tmux send-keys": Wrapper("-t -N", joins=True),
    "kubectl exec": Wrapper("-n -c --namespace --container --context", 1, remote=True),
}
WRAPPERS |= {f"{tool} run": Wrapper() for tool in ("poetry", "pipenv", "pdm", "hatch", "rye", "pixi", "doppler", "op")}
WRAPPERS |= {"railway run": Wrapper("-s -e --service --environment"), "heroku run": Wrapper("-a --app", remote=True)}
WRAPPERS |= {f"{tool} exec": Wrapper() for tool in ("bundle", "composer", "pyenv", "rbenv", "asdf", "mise")}
WRAPPERS |= {
    f"{tool} {verb}": _CONTAINER
    for tool in ("docker", "podman", "docker compose", "docker container", "podman compose", "docker-compose")
    for verb in ("exec", "run")
}
REMOTE_RUNNERS = frozenset(name.partition(" ")[0] for name, wrapper in WRAPPERS.items() if wrapper.remote)
