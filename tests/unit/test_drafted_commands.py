"""Which flagged command lines need no question in a draft. The lines are only classified."""

from guardfs.commands.classifier import Classifier
from guardfs.commands.disk import Disk
from guardfs.core.policy.loading import load_policy
from guardfs.core.sandbox.host import plan_for
from guardfs.core.sandbox.layers import add_layers, roots_for
from guardfs.execgate.drafted import stays_in_draft
from guardfs.history.drafts.layers import Layer

PASSING = [
    "rm -r ~/notes",
    "git reset --hard",
    "git branch -D topic",
    "pip install --user left-pad",
    "npm install -g left-pad",
    "echo x >> ~/.bashrc",
    "echo x > .envrc",
    "rsync -a --delete src/ ~/notes/",
]
ASKING = [
    "git push --force",
    "ssh server git branch -D topic",
    "docker exec box rm -rf /data",
    "rsync -a --delete src/ server:notes/",
    "psql -c 'drop table users'",
    "apt-get install jq",
    "cat ~/.ssh/id_ed25519",
    "rm -r ~/.claude/projects",
    "rm -r ~",
    "echo x > ~/.claude/settings.json",
    "echo x > ~/.config/guardfs/policy.toml",
    "echo x > /etc/hosts",
]


def test_only_a_command_whose_whole_effect_is_on_drafted_files_passes(home, workspace):
    for name in ("notes", ".claude/projects"):
        (home / name).mkdir(parents=True)
    policy, undrafted = load_policy([str(workspace)], profile="claude"), [str(home / ".claude")]
    plan, classifier = plan_for(policy), Classifier(policy, Disk())
    add_layers(plan, policy, [Layer(root, "", "") for root in roots_for(policy, undrafted, [])], undrafted)

    reports = {line: classifier.classify_line(line, str(workspace)).findings for line in (*PASSING, *ASKING)}

    assert [line for line, findings in reports.items() if not findings] == []
    assert [line for line, found in reports.items() if all(stays_in_draft(each, plan) for each in found)] == PASSING
