"""Finds the real subcommand behind a tool's global options and workspace options."""

from collections.abc import Sequence

from guardfs.commands.arguments import Arguments
from guardfs.commands.programs import program_name

_APT = "-o -c -t -a --option --config-file --target-release"
_DNF = "-c -d -e -x --config --installroot --enablerepo --disablerepo --repo --releasever --setopt --exclude"
_CONDA = "-n -p -c -f -r --name --prefix --channel --file --root-prefix"
_DOCKER = (
    "-H -c -l -p --host --context --config --log-level --file --project-name --project-directory --profile --env-file"
)
# Once the subcommand is given, `-f` means "force" and `-l` "link".
_DOCKER_REMOVAL = "-t --timeout --time --filter --rmi --format --signal --platform"
_KUBECTL = "-n -s -l -o -f -c --namespace --context --kube-context --kubeconfig --cluster --user --server --selector"
_SQL = "-c -e -q -Q -d -h -U -u -P -f -v -D -S --command --execute --query --eval"

# The flags that take a value. A long one that is missing here is found by `_drop_values`.
VALUED = {
    "npm": "-w -C -c --workspace --prefix --registry --cache --userconfig --loglevel --location --tag --omit --call",
    "pnpm": "-F -C --filter --filter-prod --dir --registry --reporter --loglevel --store-dir --workspace-concurrency",
    "yarn": "--cwd --registry --cache-folder --modules-folder --network-timeout --mutex --prefix --from --include "
    "--exclude -j --jobs --network-concurrency",
    "bun": "-F -c -e --filter --cwd --config --eval",
    "pip": "-r -c -e -t -i -f --python --proxy --log --timeout --retries --cache-dir --cert --trusted-host --target "
    "--prefix --root --index-url",
    "uv": "-o -p --python --directory --project --package --config-file --cache-dir --color --group --extra --target",
    "poetry": "-C -P -G --directory --project --group",
    "pdm": "-p -c -G --project --config --group",
    "conda": _CONDA,
    "mamba": _CONDA,
    "micromamba": _CONDA,
    "cargo": "-C -Z -p --config --color --manifest-path --package --root",
    "go": "-C",
    "composer": "-d --working-dir",
    "bundle": "-j -r --gemfile --jobs --retry --path --with --without",
    "apt": _APT,
    "apt-get": _APT,
    "aptitude": _APT,
    "dnf": _DNF,
    "yum": _DNF,
    "apk": "-p -X --root --repository --arch",
    "zypper": "-c -R --config --root",
    "pacman": "-r -b --root --dbpath --config",
    "docker": _DOCKER + " -f",
    "podman": _DOCKER + " -f",
    "docker-compose": _DOCKER + " -f",
    "podman-compose": _DOCKER + " -f",
    "nerdctl": _DOCKER + " -f -n --namespace",
    "curl": "-X -H -d -u -o -A -e -F -T -b -c -m -w -x -K -D -E --request --header --data --data-raw --data-binary "
    "--json --user --output --url --max-time --cacert --cert --key --write-out --connect-timeout --retry --resolve",
    "kubectl": _KUBECTL,
    "oc": _KUBECTL,
    "helm": _KUBECTL,
    "aws": "--profile --region --endpoint-url --output --query",
    "gh": "-R -X -t -b --repo --method --title --body",
    "pulumi": "-C -s --cwd --stack",
    **dict.fromkeys(
        ("redis-cli", "valkey-cli", "keydb-cli"),
        "-h -p -n -a -u -s -r -i -t -d --user --pass --pattern --cacert --cert --key --sni --eval",
    ),
    "mysqladmin": "-h -u -P -S",
    "psql": _SQL,
    "mysql": _SQL,
    "mariadb": _SQL,
    "sqlcmd": _SQL,
    "heroku": "-a -r --app --remote",
    "fly": "-a -c --app --config",
    "flyctl": "-a -c --app --config",
    "supabase": "--workdir --profile",
    "prisma": "--schema --config",
    "alembic": "-c -n -x --config --name",
    "flask": "-A -e --app --env-file",
    "rsync": "-e -f -T -B -M --rsh --exclude --include --filter --exclude-from --include-from --files-from --chmod "
    "--chown --rsync-path --backup-dir --suffix --link-dest --log-file --port --timeout --bwlimit --max-delete",
    "mkfs": "-t -L -n -F",
    "sudo": "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir",
}
GIT_GLOBAL = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_GIT_VALUED = {
    "checkout": "-b -B -U --orphan --conflict --unified --inter-hunk-context --pathspec-from-file",
    "switch": "-c -C --create --force-create --orphan --conflict",
    "restore": "-s -U --source --conflict --unified --inter-hunk-context --pathspec-from-file",
    "reset": "-U --unified --inter-hunk-context --pathspec-from-file",
    "rm": "--pathspec-from-file",
    "fetch": "-j -o --depth --deepen --jobs --refmap --upload-pack --server-option --shallow-since --filter",
    "merge": "-m -F -s -X --message --file --strategy --strategy-option",
    "notes": "-m -F -C -c --message --file --ref",
    "clean": "-e --exclude",
    "push": "-o --push-option --repo --receive-pack --exec",
    "branch": "-u --set-upstream-to --sort --format --points-at --contains --no-contains",
    "stash": "-m -U --message --unified --inter-hunk-context --pathspec-from-file",
    "commit": "-m -F -C -c --message --file --author",
    "tag": "-m -F -u --message --file --local-user --sort --format",
    "update-ref": "-m",
    "rebase": "-x -s -X --exec --onto",
    "config": "-f --file --type",
    "clone": "-b -o -c -j --branch --origin --depth --config --filter --reference --jobs --template",
    "init": "-b --initial-branch --template",
    "worktree": "-b -B --reason",
    "archive": "-o --output --format --prefix",
    "format-patch": "-o --output-directory",
    "log": "-S -G --grep --author",
    "grep": "-e",
}
_SCOPE_FLAGS = {
    "npm": "-w --workspace --workspaces -ws --prefix -C -g --global --location",
    "pnpm": "-F --filter --filter-prod -C --dir -r --recursive -w --workspace-root -g --global",
    "yarn": "--cwd -W",
    "bun": "-F --filter --cwd -g --global",
    "pip": "--user -t --target --prefix --root --python",
    "uv": "--directory --project --package --system",
    "poetry": "-C --directory -P --project",
    "conda": "-n --name -p --prefix",
    "mamba": "-n --name -p --prefix",
    "micromamba": "-n --name -p --prefix",
    "cargo": "-p --package --manifest-path -C",
    "go": "-C",
    "composer": "-d --working-dir",
    "git": "-C --git-dir --work-tree",
    "kubectl": "-n --namespace --context",
}
_WHOLE_WORD_FLAGS = frozenset(
    {"go", "terraform", "tofu", "terragrunt", "sqlite3", "duckdb", "mvn", "mvnw", "vault", "bao", "consul", "nomad"}
    | {"migrate", "goose", "flyway", "unison", "hdfs", "hadoop", "sqlcmd", "goreleaser", "packer", "boundary"}
)
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl", "docker-compose", "podman-compose")
_CONTAINER_REMOVALS = ("rm", "rmi", "remove", "down", "prune", "kill", "stop")
_DRY_RUN_FLAGS = ("--dry-run", "--dryrun", "-dry-run", "--what-if", "--preview-only", "--generate-cli-skeleton")
_ABBREVIATING = frozenset(("rm", "chmod", "git"))
_HELP_BY_SUBCOMMAND = ("gcloud", "heroku", "fly", "flyctl", "doctl", "hcloud", "firebase", "artisan", "mix", "zfs")
_INSTALLS_WHEN_BARE = ("yarn", "bundle")

# Words that are a subcommand wherever they come first, and flags that take no value in any tool.
_PLAIN_SUBCOMMANDS = (
    " run run-script exec x dlx test t start build help view info show list ls search why explain get describe logs "
    "outdated audit config check tree doc bench clippy fmt lint dev freeze download wheel cache workspace workspaces "
    "global tool pip env self mod compose volume system install add remove uninstall update upgrade init create "
    "policy provides query status version pack publish plan i ci rm up sync lock delete "
    "dedupe prune link unlink rebuild require purge reinstall autoremove "
)
_PLAIN_FLAGS = (
    " --silent --quiet --verbose --yes --global --recursive --offline --locked --frozen --force --json --debug "
    "--parallel --stream --workspace-root --if-present --bun --watch --legacy-peer-deps --all --insecure "
)
_FIND_VALUED = (
    " -name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -printf -fprint -fprint0 -fls "
    "-fprintf -newer -user -group -perm -type -size -mtime -mmin -atime -ctime -samefile "
)
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


class Invocation:
    """One program with its arguments sorted out. `words` are its operands, from the subcommand on."""

    def __init__(self, argv: Sequence[str], more_valued: Sequence[str] = ()) -> None:
        self.argv = argv
        self.program = program_name(argv[0])
        self.abbreviates = self.program in _ABBREVIATING
        self.globals = self.arguments = self._read(argv[1:], more_valued)
        self.words = list(self.arguments.operands)
        self._scope_words: list[str] = []
        if self.program == "git" and self.words:
            valued = [*_GIT_VALUED.get(self.words[0], "").split(), *more_valued]
            self.arguments = Arguments(self.words[1:], valued)
            self.words[1:] = self.arguments.operands
        elif self.program != "find":
            self._drop_values()
            self._drop_scope_words()
        if not self.words and self.program in _INSTALLS_WHEN_BARE and not self.has(("-v", "--version")):
            self.words = ["install"]

    def has(self, flags: Sequence[str]) -> bool:
        return self.arguments.has_any(flags, self.abbreviates)

    @property
    def asks_for_help(self) -> bool:
        if self.program == "git" and self.arguments.has("-h"):
            return True
        if self.program in _HELP_BY_SUBCOMMAND and self.words[:1] == ["help"]:
            return True
        return self.arguments.has("--help", "-help") or self.globals.has("--help")

    @property
    def is_dry_run(self) -> bool:
        return self.has(_DRY_RUN_FLAGS) if self.program != "git" else False

    @property
    def scope_hint(self) -> str | None:
        flags = _SCOPE_FLAGS.get(self.program, "").split()
        options = [(name, value) for name, value in self.globals.options if name in flags]
        words = [name if value is None else f"{name} {value}" for name, value in options]
        return " ".join(words + self._scope_words) or None

    def _read(self, words: Sequence[str], more_valued: Sequence[str]) -> Arguments:
        if self.program == "git":
            return Arguments(words, GIT_GLOBAL, in_order=True)
        if self.program == "find":
            return find_arguments(words)[0]
        if self.program == "npm":
            words = ["--workspaces" if word == "-ws" else word for word in words]
        valued = [*VALUED.get(self.program, "").split(), *more_valued]
        if self.program in _CONTAINER_TOOLS and (arguments := _container_removal(words, valued)):
            return arguments
        return Arguments(
            words,
            valued,
            in_order=self.program in ("sudo", "doas", "pkexec"),
            clusters=self.program not in _WHOLE_WORD_FLAGS,
        )

    def _drop_values(self) -> None:
        """In `pnpm --new-option value add x`, `value` is no subcommand."""
        if self.program not in VALUED:
            return
        dropped = 0
        while dropped < len(self.words) - 1 and (flag := self.arguments.doubtful.get(dropped)):
            if takes_no_value(flag) or f" {self.words[dropped]} " in _PLAIN_SUBCOMMANDS:
                break
            if f" {self.words[dropped + 1]} " not in _PLAIN_SUBCOMMANDS:
                break
            dropped += 1
        del self.words[:dropped]

    def _drop_scope_words(self) -> None:
        first, count = "".join(self.words[:1]), 0
        # A version comes first in `cargo +nightly add` and `bundle _2.4.1_ install`.
        is_version = first.startswith("_" if self.program in ("bundle", "gem") else "+")
        if self.program == "yarn" and (first == "workspace" or self.words[:2] == ["workspaces", "foreach"]):
            count = 2
        elif is_version or (self.program == "pnpm" and first in ("recursive", "multi", "m")):
            count = 1
        self._scope_words, self.words = self.words[:count], self.words[count:]


def takes_no_value(flag: str) -> bool:
    return flag.startswith("--no-") or f" {flag} " in _PLAIN_FLAGS


def _container_removal(words: Sequence[str], valued: Sequence[str]) -> Arguments | None:
    """Reads `docker compose -f a.yml rm -f -v`, where a flag's meaning changes at the subcommand."""
    before = Arguments(())
    for _ in range(4):
        step = Arguments(words, valued, in_order=True)
        if not step.operands:
            break
        before.options += step.options
        before.operands.append(step.operands[0])
        words = step.operands[1:]
        if step.operands[0] in _CONTAINER_REMOVALS:
            after = Arguments(words, _DOCKER_REMOVAL.split())
            before.options = [each for each in before.options if each[0] != "-f"] + after.options
            before.operands += after.operands
            return before
        if step.operands[0] in ("run", "exec"):
            break
    return None


def find_arguments(words: Sequence[str]) -> tuple[Arguments, list[tuple[str, list[str]]]]:
    """find's roots as operands and its tests as flags, then the commands of its actions."""
    arguments, commands = Arguments(()), []
    rest = iter(words)
    for word in rest:
        if word in FIND_ACTIONS:
            command: list[str] = []
            for part in rest:
                if part == ";" or (part == "+" and command[-1:] == ["{}"]):
                    break
                command.append(part)
            commands.append((word, command))
            arguments.options.append((word, None))
        elif word.startswith("-") or word in ("(", "!"):
            if word not in ("-H", "-L", "-P", "--"):
                arguments.options.append((word, next(rest, "") if f" {word} " in _FIND_VALUED else None))
        elif not arguments.options:
            arguments.operands.append(word)
    arguments.operands = arguments.operands or ["."]
    return arguments, commands
