"""Coverage-guided fuzzing of the classifier: any text must get a verdict that can be printed. No line is ever run.

It needs atheris, and takes libFuzzer's options. A failing input is saved in the current folder:

    python tests/fuzz/classifier.py -max_total_time=180 -rss_limit_mb=1024
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import atheris

CASES = Path(__file__).parent.parent / "unit" / "commands" / "cases.jsonl"


def load_classifier(home):
    import importlib
    import pkgutil

    import guardfs.commands
    from guardfs.core.policy.loading import load_policy

    # Many modules load on first use, which would be too late to instrument them.
    with atheris.instrument_imports(include=["guardfs"]):
        for module in pkgutil.walk_packages(guardfs.commands.__path__, "guardfs.commands."):
            importlib.import_module(module.name)
    return guardfs.commands.classifier.Classifier(load_policy([f"{home}/proj"]))


def try_input(classifier, cwd, data):
    line = os.fsdecode(data)
    argv = line.replace("\0", "").split(" ")
    classifier.scripts_of(argv, cwd)
    for report in (classifier.classify_line(line, cwd), classifier.classify_argv(argv, cwd)):
        assert (report.decision == "allow") == (not report.findings)
        # This fails if one of the reader's private marks has reached the output.
        json.dumps(report.to_json(), ensure_ascii=False).encode(errors="surrogateescape")


def main():
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, XDG_CACHE_HOME="", XDG_CONFIG_HOME="", XDG_STATE_HOME="")
        workspace, corpus = Path(home, "proj"), Path(home, "corpus")
        workspace.mkdir()
        corpus.mkdir()
        for number, row in enumerate(CASES.read_text(encoding="utf-8").splitlines()):
            (corpus / str(number)).write_text(json.loads(row)["command"], encoding="utf-8")
        classifier = load_classifier(home)
        options = [sys.argv[0], str(corpus), "-max_len=400", "-timeout=20", *sys.argv[1:]]
        atheris.Setup(options, lambda data: try_input(classifier, str(workspace), data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
