import threading

import pytest

from toolkit.kernels import build


def test_expected_sources_are_built_side_by_side(monkeypatch, tmp_path):
    first, second = (f"int answer(void) {{ return {n}; }} /* {tmp_path} */" for n in (1, 2))
    both_under_way, compile_ = threading.Barrier(2, timeout=60), build._compile
    monkeypatch.setattr(build, "_expected", {})

    def built(source):
        compile_(source, path := tmp_path / f"{both_under_way.wait()}.so")
        return path

    monkeypatch.setattr(build, "_ensure_built", built)
    build.expect([second], jobs=2)
    assert [build.load(source).answer() for source in (first, second)] == [1, 2]


def test_a_faulty_source_does_not_fail_later_builds():
    build.expect(["not C"], jobs=2)
    with pytest.raises(build.BuildError, match="failed"):
        build.load("not C")
    assert build.load("int answer(void) { return 3; }").answer() == 3
