"""Ops tables that users write."""

import pytest

import pyunwind
from pyunwind.backends import Backend, Caller, apply
from support.known import DEMO
from support.threads import DIRECT, captured


class Stepping(Backend):
    name = "stepping"
    closed = 0

    def step(self, entry, address, frame):
        return apply(entry.rule(address), frame)

    def close(self):
        self.closed += 1


class Telling(Backend):
    name = "telling"

    def rule(self, entry, address):
        return entry.rule(address)


def unwind(backend, **options):
    space, thread, _ = captured("aarch64")
    with pyunwind.Unwinder(space, backend=backend, **options) as unwinder:
        return unwinder.unwind(thread.registers, thread.stack)


@pytest.mark.parametrize("replay", [True, False])
@pytest.mark.parametrize("backend", [Stepping, Telling, Stepping("aarch64")], ids=["step", "rule", "object"])
def test_frames_carry_its_name(backend, replay):
    frames = unwind(backend, replay=replay).frames
    assert [(frame.name, frame.backend) for frame in frames[1:]] == [(n, backend.name) for n in DIRECT[1:]]
    with pyunwind.open(DEMO, symfs=DEMO.parent / "sysroot", backend=backend, replay=replay) as recording:
        assert {f.backend for sample in recording for f in sample.frames if f.method == "cfi"} == {
            backend.name
        }
        assert backend.name in set(recording.columns()[1]["backend"])


def test_what_it_declines_is_left_to_python():
    frames = unwind(type("Idle", (Backend,), {"name": "idle"})).frames
    assert [(frame.name, frame.backend) for frame in frames[1:]] == [(n, "python") for n in DIRECT[1:]]


def test_its_callers_are_checked_like_any():
    class Inventing(Stepping):
        def step(self, entry, address, frame):
            return Caller(0x1234, {31: frame.register(31) + 16})

    stack = unwind(Inventing)
    assert stack.stop == "bad unwind information"
    assert [frame.name for frame in stack.frames] == DIRECT[: len(stack.frames)]


def test_an_object_is_not_closed_for_its_owner():
    unwind(backend := Stepping("aarch64"))
    assert not backend.closed


@pytest.mark.parametrize(
    ("backend", "message"),
    [(object(), "pass a Backend"), (Backend, "needs a `name`"), (Stepping("x86"), "is for x86, but")],
)
def test_what_cannot_serve_is_refused(backend, message):
    with pytest.raises(pyunwind.BackendError, match=message):
        unwind(backend)
