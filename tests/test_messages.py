import logging

from unpoolx.messages import log, stderr_log


def test_each_message_shows_once_as_it_is_on_its_stream(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])
    log.info("100% of {a}")
    stderr_log.warning("Warning: b")
    assert capsys.readouterr() == ("100% of {a}\n", "Warning: b\n")


def test_a_level_quiets_them(capsys):
    log.setLevel(logging.WARNING)
    try:
        log.info("a")
        stderr_log.info("b")
        log.warning("c")
    finally:
        log.setLevel(logging.INFO)
    assert capsys.readouterr() == ("c\n", "")
