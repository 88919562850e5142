"""Where temp files go in a sandbox, and how an agent's own sandbox finds them."""

import pytest


@pytest.mark.parametrize("name", ["TMPDIR", "TMP", "CLAUDE_CODE_TMPDIR", "CLAUDE_TMPDIR", "BUN_TMPDIR"])
def test_a_scratch_variable_leads_to_the_private_tmp_unless_its_folder_is_writable(
    run, home, workspace, monkeypatch, name
):
    for folder, inside in ((home / "scratch", "/tmp"), (workspace / "scratch", workspace / "scratch")):
        folder.mkdir()
        monkeypatch.setenv(name, str(folder))

        assert run(f"mkdir ${name}/made && echo ${name}")[:2] == (0, f"{inside}\n")
    assert not (home / "scratch/made").exists()


@pytest.mark.parametrize("cache", ["home/.cache", "elsewhere"])
def test_the_source_that_the_mount_table_names_leads_to_the_same_folder(run, scratch, home, monkeypatch, cache):
    """An agent's own sandbox masks a path under both names."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch / cache))
    own = scratch / cache / "guardfs"
    script = f"""
        for folder in /tmp /var/tmp ~/.npm; do
            source=$(findmnt -no FSROOT $folder | tail -1)
            realpath -e "{own}${{source##*/guardfs}}"
        done
        ls {own}; touch {own}/new"""

    result = run(script)

    assert result.stdout.split() == ["/tmp", "/var/tmp", str(home / ".npm"), "private", "runs"]
    assert "Read-only file system" in result.stderr
