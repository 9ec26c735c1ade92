import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyunwind
from pyunwind.arch import named
from pyunwind.backends.sandbox.library import LibraryBackend
from pyunwind.native import libdw, libunwind
from support import cfiwriter as w
from support.captured import TOOLS, record
from support.threads import DIRECT, OUTER, Thread, captured

both = pytest.mark.parametrize("library", [libdw, libunwind], ids=["libdw", "libunwind"])
PAIRS = [(libdw.Cursor, arch) for arch in TOOLS]
PAIRS += [(libunwind.Cursor, arch) for arch in TOOLS if named(arch).libunwind]
every_pair = pytest.mark.parametrize(("cursor", "arch"), PAIRS, ids=lambda x: getattr(x, "library", x))


def walk(cursor, what="name"):
    seen = [getattr(cursor, what)]
    while cursor.step():
        seen.append(getattr(cursor, what))
    return seen


@every_pair
def test_known_chains_also_through_a_signal(cursor, arch):
    space, direct, signalled = captured(arch)
    assert walk(last := cursor(space, direct)) == DIRECT
    assert (last.stop, last.name, last.step()) == ("complete", "_start", False)
    names = walk(cursor(space, signalled))
    assert (names[2], names[4:]) == ("on_signal", ["interrupted", *OUTER])
    assert walk(cursor(space, signalled), "is_signal_frame") == [depth == 3 for depth in range(len(names))]
    sps = walk(cursor(space, direct), "sp")
    assert (sps[0], sps) == (direct.registers.sp, sorted(sps))


@every_pair
def test_no_frame_is_found_without_the_library(cursor, arch, monkeypatch):
    space, direct, _ = captured(arch)
    monkeypatch.setattr(LibraryBackend, "_run", lambda *_: None)
    assert walk(cursor(space, direct)) == DIRECT[:1]


@both
def test_a_table_that_the_library_cannot_read_is_restated(library, tmp_path):
    record(
        tmp_path,
        arch="x86_64",
        flags=["-O2", "-Wa,--gsframe"],
        without_sections=[".eh_frame", ".eh_frame_hdr"],
    )
    space, direct, _ = captured("x86_64", tmp_path)
    assert walk(library.Cursor(space, direct)) == DIRECT


def hand_made(program, words, arch=w.X86_64):
    """A function with these call frame instructions, and a thread at its start."""
    space = pyunwind.AddressSpace(arch.name)
    image = w.image(arch=arch, sections={".eh_frame": w.section({w.START: program}, arch=arch)})
    space.map_image(w.START, w.START + w.SIZE, w.START, image)
    registers = pyunwind.Registers(arch.name, w.START, {"sp": w.STACK, 3: 1, 12: 2})
    return space, Thread(registers, w.pack(arch, f"{len(words)}W", *words))


@pytest.mark.parametrize("arch", [named("arm"), named("ppc32"), named("ppc64")], ids=str)
def test_libunwind_steps_a_frame_whose_cfa_is_stored(arch):
    program = w.def_cfa_expression(w.breg(arch.sp) + w.OP["deref"]) + w.offset(w.return_column(arch), 1)
    top = w.STACK + 4 * arch.word_size
    cursor = libunwind.Cursor(*hand_made(program, [top, 0, 0, w.START + 8], arch))
    assert cursor.step()
    assert cursor.registers == pyunwind.Registers(arch.name, w.START + 8, {"sp": top, 3: 1, 12: 2})


def test_libunwind_steps_a_frame_of_scalable_size():
    arch, vg = named("aarch64"), 46
    size = w.breg(arch.sp) + w.breg(vg) + w.const(8) + w.OP["mul"] + w.OP["plus"]
    space, thread = hand_made(w.def_cfa_expression(size) + w.offset(30, 1), [0, 0, 0, w.START + 8], arch)
    thread.registers.values[vg] = 4
    cursor = libunwind.Cursor(space, thread)
    assert cursor.step()
    assert cursor.registers == pyunwind.Registers(
        "aarch64", w.START + 8, {31: w.STACK + 32, 3: 1, 12: 2, vg: 4}
    )


@both
def test_a_step_restores_registers(library):
    cursor = library.Cursor(*hand_made(w.def_cfa_offset(16) + w.offset(3, 2), [77, w.START + 5]))
    assert cursor.step()
    assert cursor.registers == pyunwind.Registers("x86_64", w.START + 5, {7: w.STACK + 16, 3: 77, 12: 2})
    assert (cursor.step(), cursor.stop, cursor.pc) == (False, "stack dump exhausted", w.START + 5)


@both
def test_a_table_that_would_hang_the_library_ends_the_stack(library):
    cursor = library.Cursor(*hand_made(w.def_cfa_expression(w.OP["skip"] + b"\xfd\xff"), [w.START + 5]))
    assert (cursor.step(), cursor.stop) == (False, "bad unwind information")


@both
@pytest.mark.parametrize("error", [OSError("gone"), KeyboardInterrupt()], ids=repr)
def test_an_accessors_exception_reaches_the_caller_and_the_step_can_be_tried_again(library, error):
    space, thread, _ = captured("x86_64")
    failures, read = [error], thread.read

    def failing(address, size):
        if failures:
            raise failures.pop()
        return read(address, size)

    thread.read = failing
    cursor = library.Cursor(space, thread)
    with pytest.raises(type(error)) as raised:
        cursor.step()
    assert raised.value is error
    assert walk(cursor) == DIRECT


@both
def test_cursors_of_one_space_work_in_threads_and_inside_an_accessor(library):
    space, thread, _ = captured("x86_64")

    class Nesting(Thread):
        def read(self, address, size):
            assert walk(library.Cursor(space, thread)) == DIRECT
            return thread.read(address, size)

    with ThreadPoolExecutor(3) as pool:
        walks = pool.map(lambda _: walk(library.Cursor(space, Nesting(thread.registers, b""))), range(3))
        assert list(walks) == [DIRECT] * 3


@both
def test_handles_are_reused_and_freed(library, monkeypatch):
    held, own = [], LibraryBackend._own

    def counting(self, handle, release):
        held.append(handle)
        return own(self, handle, lambda handle: (held.remove(handle), release(handle)))

    monkeypatch.setattr(LibraryBackend, "_own", counting)
    space, thread, _ = captured("x86_64")
    walk(library.Cursor(space, thread))
    for_one = len(held)
    with library.Cursor(space, thread) as cursor:
        cursor.step()
    assert len(held) == for_one > 0
    with pytest.raises(pyunwind.Error, match="closed"):
        cursor.step()
    space.close()
    assert not held
    library.Cursor(space, thread).step()
    gc.collect()
    assert not held


def test_a_cursor_needs_sp_and_its_library():
    space, thread, _ = captured("s390x")
    with pytest.raises(pyunwind.BackendError, match="does not have s390x"):
        libunwind.Cursor(space, thread)
    with pytest.raises(pyunwind.Error, match="needs the pc and sp"):
        libdw.Cursor(space, Thread(pyunwind.Registers("s390x", 1, {}), b""))
