"""The numbers that our patches put into libunwind, against the target's own headers."""

import pytest

from support.captured import TOOLS
from support.tools import ROOT, run

PPC32 = """
#include <asm/ucontext.h>
#define AT(member) __builtin_offsetof(struct ucontext, uc_mcontext.member)
_Static_assert(_UC_MCONTEXT_GPR(0) == AT(mc_gregs[0]) && _UC_MCONTEXT_GPR(36) == AT(mc_gregs[36]), "");
_Static_assert(_UC_MCONTEXT_FPR(0) == AT(mc_fregs[0]) && _UC_MCONTEXT_FPR(31) == AT(mc_fregs[31]), "");
"""
PPC64 = """
#include <ucontext.h>
#define AT(member) __builtin_offsetof(ucontext_t, uc_mcontext.member)
#define VECTOR(member) __builtin_offsetof(vrregset_t, member)
_Static_assert(_UC_MCONTEXT_GPR(0) == AT(gp_regs[0]) && _UC_MCONTEXT_GPR(36) == AT(gp_regs[36]), "");
_Static_assert(_UC_MCONTEXT_FPR(0) == AT(fp_regs[0]) && _UC_MCONTEXT_FPR(31) == AT(fp_regs[31]), "");
_Static_assert(UC_MCONTEXT_V_REGS == AT(v_regs) && _UC_MCONTEXT_VR(31) == VECTOR(vrregs[31]), "");
_Static_assert(UC_MCONTEXT_VREGS_VSCR == VECTOR(vscr) && UC_MCONTEXT_VREGS_VRSAVE == VECTOR(vrsave), "");
"""


@pytest.mark.parametrize(
    ("arch", "target", "assertions"),
    [("ppc32", "ppc32", PPC32), ("ppc64", "ppc64", PPC64), ("ppc64le", "ppc64", PPC64)],
    ids=["ppc32", "ppc64", "ppc64le"],
)
def test_ucontext_offsets(arch, target, assertions):
    patch = (ROOT / f"ci/patches/{target}-ucontext.patch").read_text().splitlines()
    macros = "\n".join(line[1:] for line in patch if line.startswith("+#define"))
    compiled = run(
        f"{TOOLS[arch][0]}-gcc", "-fsyntax-only", "-xc", "-", input=macros + assertions, check=False
    )
    assert compiled.returncode == 0, compiled.stderr
