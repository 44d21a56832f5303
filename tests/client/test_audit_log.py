import hashlib
import json

import pytest

from client.audit_log import AuditLog
from common.errors import UserError
from server.log_heads import LogHeads


@pytest.fixture
def log(tmp_path):
    log = AuditLog(tmp_path)
    log.heads = [log.append("reply", {"patients": number}) for number in range(10, 15)]
    return log


def test_the_chain_is_plain_sha256_of_each_line(log):
    lines = log.path.read_bytes().splitlines(keepends=True)
    hashes = [hashlib.sha256(line).hexdigest() for line in lines]
    assert [json.loads(line)["previous"] for line in lines] == ["0" * 64, *hashes[:-1]]
    assert [entry["hash"] for entry in log.verified_entries()] == [head.hash for head in log.heads] == hashes


def test_an_entrys_hash_cannot_be_found_by_guessing_its_content(tmp_path_factory):
    heads = [AuditLog(tmp_path_factory.mktemp("log")).append("reply", {"patients": 3}) for _ in range(5)]
    assert len({head.hash for head in heads}) == 5


EDITS = {
    "first edited": lambda lines: [lines[0].replace(b": 10", b": 99"), *lines[1:]],
    "last edited": lambda lines: [*lines[:-1], lines[-1].replace(b": 14", b": 99")],
    "one removed": lambda lines: lines[:2] + lines[3:],
    "two swapped": lambda lines: [lines[1], lines[0], *lines[2:]],
    "start cut": lambda lines: lines[1:],
    "end cut": lambda lines: lines[:-1],
    "last line torn": lambda lines: [*lines[:-1], lines[-1][:-5]],
    "emptied": lambda lines: [],
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_shows_and_later_entries_do_not_heal_it(log, edit):
    log.path.write_bytes(b"".join(EDITS[edit](log.path.read_bytes().splitlines(keepends=True))))
    for _ in range(3):
        with pytest.raises(UserError, match=r"was (changed|shortened)"):
            list(log.verified_entries())
        log.append("reply", {})


def test_a_crash_while_writing_is_not_taken_for_an_edit(log, tmp_path):
    anchor = (tmp_path / "audit-anchor.json").read_bytes()
    log.append("reply", {})
    (tmp_path / "audit-anchor.json").write_bytes(anchor)
    with log.path.open("ab") as file:
        file.write(b'{"half of an')
    assert len(list(log.verified_entries())) == 6
    assert log.append("reply", {}).number == len(list(log.verified_entries())) == 7


def test_the_coordinator_sees_a_log_that_was_rewritten_with_its_anchor(log, tmp_path):
    heads = LogHeads(tmp_path / "heads.json")
    assert all(heads.follows("a", head) for head in log.heads)
    heads.save()
    for length in (3, 6):
        (folder := tmp_path / str(length)).mkdir()
        forged = [AuditLog(folder).append("reply", {}) for _ in range(length)]
        assert not LogHeads(tmp_path / "heads.json").follows("a", forged[-1])
    assert heads.follows("a", log.append("reply", {}))
