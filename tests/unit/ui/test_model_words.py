import pytest

from guardfs.hints.model_words import MAX_EXPLANATION, described, read_reply
from tests.unit.ui.asked import question


@pytest.mark.parametrize(
    ("reply", "explanation", "rating"),
    [
        ("Risk: high\nIt erases commits.", "It erases commits.", "high"),
        ("**Risk level:** Medium\r\n\r\nIt edits a file.", "It edits a file.", "medium"),
        ("It lists files.\nlow", "It lists files.", "low"),
        ("风险：高\n会删除其中的文件。", "会删除其中的文件。", "high"),
        ("风险等级：中\n会修改配置。", "会修改配置。", "medium"),
        ("低\n只是读取。", "只是读取。", "low"),
        ("这是高风险操作。", "这是高风险操作。", "high"),
        ("Risk: low\nIn truth a high-risk step.", "In truth a high-risk step.", "high"),
        ("<think>Risk: high?</think>Risk: low\nHarmless.", "Harmless.", "low"),
        ("A low-level tool follows 其中 the highway.", "A low-level tool follows 其中 the highway.", None),
        ("\x1b[2Jcleared", r"\x1b[2Jcleared", None),
    ],
)
def test_a_reply_is_read(reply, explanation, rating):
    assert read_reply(reply) == (explanation, rating)


def test_an_empty_reply_is_none_and_a_long_one_is_cut():
    assert read_reply(" \n") is None
    assert len(read_reply("word " * 100_000).explanation) == MAX_EXPLANATION


def test_neither_credentials_nor_file_contents_are_sent():
    sent = described(question(raw_command="API_TOKEN=hunter2 git push https://me:s3cret@example.org/x", diff="+inside"))
    assert "git push" in sent
    assert not any(secret in sent for secret in ("hunter2", "s3cret", "inside"))
