import pytest

from guardfs.commands.classifier import Classifier
from guardfs.core.policy.loading import load_policy


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """The shipped policy as the tables' labels assume it: home /home/u, workspace /home/u/proj. Neither is touched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", "/home/u")
        patch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "PI_ALLOW_WRITE_DIRS"):
            patch.delenv(name, raising=False)
        policy = load_policy(["/home/u/proj"])
        assert policy.rules  # They are built on first use, from the environment.
        return Classifier(policy)


@pytest.fixture
def classifier_with(workspace, scratch):
    def make(user="", project=None):
        (scratch / "policy.toml").write_text(user)
        if project is not None:
            (workspace / ".guardfs.toml").write_text(project)
        return Classifier(load_policy([str(workspace)], policy_file=str(scratch / "policy.toml")))

    return make


@pytest.fixture
def classifier(classifier_with):
    return classifier_with()


@pytest.fixture
def findings(classifier, workspace):
    return lambda line: classifier.classify_line(line, str(workspace)).findings
