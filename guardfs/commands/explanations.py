"""What a package manager's subcommand does, in words. A dangerous command's words are its rule's `reason`."""

from collections.abc import Sequence

from guardfs.base.language import translated
from guardfs.commands.invocation import Invocation

INSTALL_ALL = "Installs the dependencies that the project lists, and may update its lockfile."
INSTALL = "Downloads and installs packages, which can run their own code as they install."
ADD = "Adds packages to the project's dependencies, and may download and install them."
CLEAN_INSTALL = "Deletes node_modules, then installs exactly what the lockfile lists."
REMOVE = "Removes packages, so whatever needs them stops working."
UPDATE = "Updates packages to newer versions, which can change how they behave."
REFRESH = "Refreshes the lists of available packages."
SYNC = "Makes the environment match the lockfile, installing and removing packages."
LOCK = "Resolves the dependencies again and rewrites the lockfile."
PRUNE = "Removes packages that are no longer needed."
DEDUPE = "Rearranges the installed packages to drop duplicates, and rewrites the lockfile."
LINK = "Changes which local folder stands in for a package."
REBUILD = "Runs the installed packages' build scripts again."
FIX = "Updates packages that have known vulnerabilities, and rewrites the lockfile."
TIDY = "Adds missing modules to go.mod and go.sum, and removes unused ones."
CREATE = "Creates an environment and installs packages into it."
OTHER = "Changes the installed packages or their settings."

_BY_VERB = {
    verb: text
    for text, verbs in {
        INSTALL: "install i in ins inst insta instal isnt isntall it install-test reinstall groupinstall localinstall "
        "build-dep inject develop download restore",
        ADD: "add a require req get",
        CLEAN_INSTALL: "ci clean-install ic install-clean cit install-ci-test",
        REMOVE: "remove rm r un uni uninstall uninstall-all purge erase del delete uninject groupremove",
        UPDATE: "update up u udpate upgrade upgrade-all upgrade-interactive dist-upgrade full-upgrade self-update "
        "selfupdate refresh bump groupupdate",
        SYNC: "sync",
        LOCK: "lock generate-lockfile import compile",
        PRUNE: "prune autoremove clean cleanup",
        DEDUPE: "dedupe ddp",
        LINK: "link ln unlink",
        REBUILD: "rebuild rb",
        FIX: "fix",
        TIDY: "tidy",
        CREATE: "create",
    }.items()
    for verb in verbs.split()
}
_REFRESHED_BY_UPDATE = ("apt", "apt-get", "aptitude", "apk", "brew", "pkg")
_READ_A_MANIFEST = ("npm", "pnpm", "yarn", "bun", "poetry", "pipenv", "pdm", "bundle", "composer", "deno")
_BY_PACMAN_FLAG = {"-R": REMOVE, "-u": UPDATE, "-S": INSTALL, "-U": INSTALL}
_BY_FLAG = {"-i": INSTALL, "--install": INSTALL, "-U": UPDATE, "-r": REMOVE, "-P": REMOVE, "-e": REMOVE}


def package_change(invocation: Invocation, subcommand: Sequence[str]) -> str:
    program = invocation.program
    if not subcommand:
        by_flag = _BY_PACMAN_FLAG if program in ("pacman", "yay", "paru") else _BY_FLAG
        return translated(next((text for flag, text in by_flag.items() if invocation.has([flag])), OTHER))
    text = _BY_VERB.get(subcommand[-1], OTHER)
    if subcommand[-1] == "update" and program in _REFRESHED_BY_UPDATE:
        text = REFRESH
    elif text is INSTALL and program in _READ_A_MANIFEST and len(invocation.words) == len(subcommand):
        text = INSTALL_ALL
    elif text is INSTALL and program == "pip" and invocation.has(("-U", "--upgrade")):
        text = UPDATE
    elif text is ADD and program == "apk":
        text = INSTALL
    return translated(text)
