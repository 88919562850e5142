"""A review in words: in full for `guardfs review`, and in short as a guard ends. Every line is safe on a terminal."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from guardfs.base.diffs import MAX_UNFOLDED
from guardfs.base.hosts import Destination
from guardfs.base.language import tr
from guardfs.base.terms import EXEMPTION, UNATTENDED
from guardfs.base.text import printable, shortened
from guardfs.frontends.summary import listed
from guardfs.history.checkpoints.model import Counts
from guardfs.history.checkpoints.reports import counted, named, relative
from guardfs.review.build import CLOSING_REMEDIES
from guardfs.review.model import Decision, PathChange, Review, Run, WorkspaceHistory

_VERBS = ("deleted", "changed", "added")
_WIDTH = 300
_SHORT_CHANGES, _SHORT_LIST, _LONG_LIST = 8, 10, 50  # lines, in the short form


def full_lines(review: Review) -> Iterator[str]:
    sections = [
        [_title(review.run), *review.warnings],
        *_change_sections(review, [each for each in review.changes if each.way_back != "discard"]),
        *_draft_sections(review),
        _all(tr("Cannot be taken back:"), _with_reasons([each for each in review.changes if is_lost(each)])),
        _escape_lines(review, len(review.escapes)),
        _all(tr("Hosts:"), _host_lines(review)),
        _all(tr("Approved tasks changed these protected files:"), review.protected_by_tasks),
        _all(tr("Let through:"), _allowed_lines(review.allowed)),
        _all(tr("Refused {count} operation(s):", count=review.refused_count), _refused_lines(review)),
        _all(tr("Asked, with no answer on record:"), [_described(each) for each in review.unanswered]),
        _policy_section(review),
        _all(tr("Next:"), next_commands(review)),
    ]
    for number, section in enumerate(filter(None, sections)):
        yield from [""] * bool(number)
        yield from map(printable, section)


def short_lines(review: Review, to_a_person: bool) -> list[str]:
    """A script that reads stderr hears only of what went wrong or was lost."""
    unattended = [each for each in review.refused if each.approver == UNATTENDED]
    refused = [each for each in review.refused if each.approver != UNATTENDED]
    count = sum(each.count for each in refused) if unattended else review.refused_count
    lines = listed(
        tr("Refused {count} operation(s):", count=count), [_described(each, each.reason) for each in refused]
    )
    for history in () if review.draft else review.histories:
        lines += _short_changes(review, history, to_a_person)
    lines += _escape_lines(review, _SHORT_LIST)
    if to_a_person or any(each.lost_files or each.git_damaged for each in review.histories):
        approved = [each for each in review.allowed if each.asked and each.approver != "off"]
        heading = tr("Approved {count} operation(s):", count=sum(each.count for each in approved))
        lines += listed(heading, [_described(each) for each in approved])
        if any(each.path and each.operation != "read" for each in approved):
            lines.append(tr("`guardfs undo` takes the approved file changes back."))
    lines += listed(tr("Approved tasks changed these protected files:"), [*review.protected_by_tasks], _LONG_LIST)
    passed = [f"{shortened(each.subject, _WIDTH)}  →  {each.remedy}" for each in review.allowed if each.remedy]
    lines += listed(tr("Let through unattended, each with the command that takes it back:"), passed, CLOSING_REMEDIES)
    remedies = [f"{_described(each)}  →  {each.remedy}" for each in unattended]
    lines += listed(tr("Refused unattended, each with what would allow it:"), remedies, _LONG_LIST)
    return [printable(line) for line in lines]


def pointer_lines(review: Review) -> list[str]:
    """A draft's own closing lines name the review already."""
    return [] if review.draft else [tr("`guardfs review {session}` shows it all.", session=review.session)]


def _title(run: Run) -> str:
    states = {
        "running": tr("still running"),
        "killed": tr("killed before it could end"),
        "unguarded": tr("under hooks alone"),
        "ended": tr("ended") if run.status is None else tr("exit status {status}", status=run.status),
    }
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started))
    facts = ", ".join([started, *[tr("unattended")] * run.unattended, states[run.state]])
    command = shortened(run.command, _WIDTH)
    return tr("Run {session}, started {time}: {command}", session=run.session, time=facts, command=command)


def _all(heading: str, items: Sequence[str]) -> list[str]:
    return listed(heading, [*items], len(items))


# Changes


def counts_of(changes: Sequence[PathChange]) -> str:
    verbs = Counter(change.change for change in changes)
    return counted(Counts(verbs["added"], verbs["changed"], verbs["deleted"]))


def is_lost(change: PathChange) -> bool:
    return bool(change.reason) and not (change.dependencies and change.change == "added")


def _change_sections(review: Review, changes: Sequence[PathChange]) -> Iterator[list[str]]:
    places: defaultdict[str | None, list[PathChange]] = defaultdict(list)
    for change in changes:
        places[change.workspace].append(change)
    histories = {each.path: each for each in review.histories}
    for workspace in dict.fromkeys([*histories, *filter(None, places)]):
        own, history = [each for each in places[workspace] if each.by != "other"], histories.get(workspace)
        nothing = tr("git only") if history and history.git_changed else tr("no changes")
        heading = tr("In {folder}: {counts}.", folder=workspace, counts=counts_of(own) or nothing)
        damage = ["  " + tr("The git repository has been damaged.")] if history and history.git_damaged else []
        yield [heading, *_by_author(places[workspace]), *damage]
    if outside := places[None]:
        yield [tr("Outside the workspace: {counts}.", counts=counts_of(outside)), *_by_author(outside)]


def _draft_sections(review: Review) -> Iterator[list[str]]:
    if not review.draft_waits:
        yield [tr("Its draft has been accepted or discarded.")] * review.draft
        return
    drafted = [each for each in review.changes if each.way_back == "discard"]
    yield [tr("In the draft: {counts}.", counts=counts_of(drafted) or tr("no files changed"))]
    for workspace in (*review.run.workspaces, None):
        own = [each for each in drafted if each.workspace == workspace and not each.protected]
        heading = tr("Drafted in {folder}:", folder=workspace) if workspace else tr("Drafted outside the workspace:")
        yield _all(heading, _change_lines(own, MAX_UNFOLDED))
    protected = [replace(each, within=None, build_folder=None) for each in drafted if each.protected]
    yield _all(tr("Protected files, which land only if you name or confirm each:"), _change_lines(protected, 0))
    conflicts = [replace(each, reason=each.conflict) for each in drafted if each.conflict]
    yield _all(tr("An accept would leave these in the draft:"), _with_reasons(conflicts))
    yield _all(tr("Commits in the draft:"), review.commits)


def _by_author(changes: Sequence[PathChange]) -> Iterator[str]:
    groups = defaultdict(list)
    for change in sorted(changes, key=lambda each: (each.by == "other", each.by, each.command_number or 0)):
        groups[author_of(change)].append(change)
    for author, own in groups.items():
        yield f"  {author}"
        yield from (f"    {line}" for line in _change_lines(own, MAX_UNFOLDED))


def author_of(change: PathChange) -> str:
    if change.by == "other":
        return tr("by somebody else, meanwhile")
    if change.by == "unknown":
        return tr("by an unknown author, who may be you")
    if change.command is None:
        return tr("by the run")
    command = shortened(change.command, 100)
    if change.command_number is None:
        return tr("by {command}", command=command)
    return tr("by command {number}: {command}", number=change.command_number, command=command)


def _folded(changes: Sequence[PathChange], unfolded: int) -> dict[tuple[str, str], list[PathChange]]:
    """By verb and path, deletions first. Build folders fold, and whole folders of over `unfolded` files."""
    sizes = Counter(change.within for change in changes)
    groups = defaultdict(list)
    for change in changes:
        whole = change.within if sizes[change.within] > unfolded else None
        groups[change.change, whole or change.build_folder or change.path].append(change)
    return dict(sorted(groups.items(), key=lambda item: (_VERBS.index(item[0][0]), item[0][1])))


def _name(path: str, members: Sequence[PathChange]) -> str:
    first = members[0]
    name = relative(first.path if len(members) == 1 and not first.within else path, first.workspace or "\0")
    if len(members) > 1:
        return f"{name}/ " + tr("({count} files)", count=len(members))
    return name + "/" * (first.is_folder or bool(first.within and path != first.path))


def _change_lines(changes: Sequence[PathChange], unfolded: int) -> list[str]:
    labels = dict(zip(_VERBS, (tr("deleted"), tr("changed"), tr("added")), strict=True))
    width, lines = max(map(len, labels.values())), []
    for (verb, path), members in _folded(changes, unfolded).items():
        lost = sum(map(is_lost, members))
        marks = {
            tr("(dependencies)"): len(members) == 1 and members[0].dependencies,
            tr("(taken back)"): all(each.undone for each in members),
            tr("(cannot be taken back)"): lost == len(members),
            tr("(not all of it can be taken back)"): 0 < lost < len(members),
        }
        lines.append("  ".join([f"{labels[verb]:<{width}}", _name(path, members), *filter(marks.get, marks)]))
    return lines


def _with_reasons(changes: Sequence[PathChange]) -> list[str]:
    by_reason = defaultdict(list)
    for change in changes:
        by_reason[change.reason].append(change)
    return [
        f"{_name(path, members)}: {reason}"
        for reason, own in by_reason.items()
        for (_, path), members in _folded(own, MAX_UNFOLDED).items()
    ]


def _short_changes(review: Review, history: WorkspaceHistory, to_a_person: bool) -> list[str]:
    own = [each for each in review.changes if each.workspace == history.path and each.by != "other"]
    own = [each for each in own if not each.dependencies and not each.path.startswith(f"{history.path}/.git/")]
    has_lost_something = history.lost_files or history.git_damaged
    if not (has_lost_something or (own and to_a_person)):
        return []
    where = history.path if len(review.histories) > 1 else tr("the workspace")
    heading = tr("In {folder}: {counts}.", folder=where, counts=counts_of(own) or tr("git only"))
    way_back = ""
    if history.rewind and history.left:
        paths = named(history.left, history.path)
        way_back = tr("`{command}` takes that back, except for {paths}.", command=history.rewind, paths=paths)
    elif history.rewind:
        way_back = tr("`{command}` takes that back.", command=history.rewind)
    if not has_lost_something:
        return [f"{heading} {way_back}".rstrip()]
    lines = listed(heading, _change_lines(own, 0), _SHORT_CHANGES) or [heading]
    lines += ["  " + tr("The git repository has been damaged.")] if history.git_damaged else []
    return [*lines, way_back] if way_back else lines


# The log


def _escape_lines(review: Review, limit: int) -> list[str]:
    heading = tr("These watched paths changed with no approval. guardfs cannot tell who changed them:")
    lines = listed(heading, [f"escape: {each.operation} {each.path}" for each in review.escapes], limit)
    shown = review.escapes[:limit]
    for checkpoint in dict.fromkeys(filter(None, (each.checkpoint for each in shown))):
        paths = [f"--path={each.path}" for each in shown if each.checkpoint == checkpoint]
        lines.append(tr("`{command}` takes that back.", command=shlex.join(["guardfs", "rewind", checkpoint, *paths])))
    return lines


def _host_lines(review: Review) -> list[str]:
    return [
        f"{Destination(each.host, each.port)}  "
        + tr("{sent} bytes sent, {received} received", sent=f"{each.sent:,}", received=f"{each.received:,}")
        + f"  ({shortened('; '.join(each.commands), 100)})"
        for each in review.hosts
    ]


def _described(decision: Decision, remark: str = "") -> str:
    words = [decision.operation, shortened(decision.subject, _WIDTH)]
    words += ["->", decision.target] if decision.target else []
    words += [f"({shortened(remark, _WIDTH)})"] if remark else []
    return " ".join([*words, f"×{decision.count}"] if decision.count > 1 else words)


def _with_remedy(decision: Decision, remark: str) -> str:
    return _described(decision, remark) + (f"  →  {decision.remedy}" if decision.remedy else "")


def _allowed_lines(decisions: Sequence[Decision]) -> list[str]:
    """Writes under a grant are only counted, since their paths are among the changes."""
    causes = {"grant": tr("under a grant"), "off": tr("while guardfs was off")}
    lines, writes = [], 0
    for each in decisions:
        if each.approver == "grant" and each.path and each.operation != "read":
            writes += each.count
        elif each.remedy:
            lines.append(_with_remedy(each, tr("unattended")))
        else:
            cause = causes.get(each.approver) or tr("approved by {approver}", approver=each.approver)
            lines.append(_described(each, each.reason if each.approver == EXEMPTION else cause))
    return [*lines, tr("{count} change(s) of files under a grant", count=writes)] if writes else lines


def _refused_lines(review: Review) -> list[str]:
    lines = [_with_remedy(each, "" if each.approver == UNATTENDED else each.reason) for each in review.refused]
    more = review.refused_count - sum(each.count for each in review.refused)
    return [*lines, tr("and {count} more, for which the log has no row of their own", count=more)] if more else lines


def _policy_section(review: Review) -> list[str]:
    heading = tr("These lines in your policy.toml would have spared questions. Read them before you add them:")
    return _all(heading, review.policy.rstrip("\n").split("\n") if review.policy else [])


def next_commands(review: Review) -> list[str]:
    session, commands = review.session, {}
    pending = [each for each in review.changes if each.by != "other" and not each.undone]
    if pending:
        commands[f"guardfs diff --all --session {session}"] = tr("read the changes")
    if review.draft_waits and review.run.state != "running":
        commands[f"guardfs run --resume-draft {session} -- bash"] = tr("try the draft out")
        commands[f"guardfs accept {session}"] = tr("merge a draft into your files")
        commands[f"guardfs discard {session}"] = tr("delete a draft")
    for history in review.histories:
        commands |= {history.rewind: tr("take back those in {folder}", folder=history.path)} if history.rewind else {}
    commands |= {f"guardfs undo --session {each}": tr("take back the approved ones") for each in review.undo_sessions}
    if review.unanswered and review.run.state == "running":
        commands["guardfs prompt"] = tr("answer the waiting questions")
    if review.run.state != "unguarded":
        commands[f"guardfs log --session {session}"] = tr("see each decision in order")
    width = max(map(len, commands), default=0)
    return [f"{command:<{width}}  # {purpose}" for command, purpose in commands.items()]
