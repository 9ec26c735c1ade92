"""PowerPC encodings. Power ISA, the appendix "Power ISA Instruction Set Sorted by Opcode"."""

from pyunwind.arch.bits import encoding

# The primary opcode, in the top six bits. Names end in U for the forms that update their base.
ILLEGAL, PREFIX, MULLI, SUBFIC = 0, 1, 7, 8
ADDIC, ADDIC_DOT, ADDI, ADDIS, BC, SC, B, XL_FORM = range(12, 20)
RLWIMI, RLWINM, RLWNM = 20, 21, 23
ORI, ORIS, XORI, XORIS, ANDI_DOT, ANDIS_DOT, ROTATE_64, X_FORM = range(24, 32)
LWZ, LWZU, LBZ, LBZU, STW, STWU, STB, STBU, LHZ, LHZU, LHA, LHAU, STH, STHU, LMW, STMW = range(32, 48)
LD, STD = 58, 62
"""Their last two bits are 1 for ldu and stdu, and 2 for lwa and stq."""

WRITES_RT = {MULLI, SUBFIC, ADDIC, ADDIC_DOT, LWZ, LWZU, LBZ, LBZU, LHZ, LHZU, LHA, LHAU, LD}
WRITES_RA = {RLWIMI, RLWINM, RLWNM, *range(ORI, X_FORM), LWZU, LBZU, STWU, STBU, LHZU, LHAU, STHU}

# The extended opcode, in the ten bits before the last: of XL_FORM,
BCLR, BCCTR = 16, 528
# and of X_FORM.
SUBF, STDUX, STWUX, ADD, MFSPR, OR, MTSPR = 40, 181, 183, 266, 339, 444, 467
ISEL = 15
"""It has only the lower five of those bits."""
EXTENDED_WRITES_RT = {
    *(8, 10, 104, 136, 138, 202),  # subfc, addc, neg, subfe, adde, addze
    *(9, 11, 73, 75, 233, 235),  # mulhdu, mulhwu, mulhd, mulhw, mulld, mullw
    *(457, 459, 489, 491),  # divdu, divwu, divd, divw
    *(20, 21, 23, 84, 87, 279, 341, 343),  # lwarx, ldx, lwzx, ldarx, lbzx, lhzx, lwax, lhax
    *(19, MFSPR),  # mfcr
}
EXTENDED_WRITES_RA = {
    *(24, 27, 536, 539, 792, 794, 824),  # slw, sld, srw, srd, sraw, srad, srawi
    *(28, 60, 124, 284, 316, OR),  # and, andc, nor, eqv, xor
    *(26, 58, 922, 986),  # cntlzw, cntlzd, extsh, extsw
    *(51, 115),  # mfvsrd, mfvsrwz
}

SPR_LR = 8
BRANCH_ALWAYS = 0b10100
"""The bits of a branch's BO field that make it ignore the condition and the counter."""
TRAP, BCTR, BNECTR_LIKELY = 0x7FE00008, 0x4E800420, 0x4CE20420

# What linkers' stubs have.
LIS_R11 = encoding("0011 1101 0110 0000 .... .... .... ....")
LWZ_R11_R11 = encoding("1000 0001 0110 1011 .... .... .... ....")
SAVE_R2 = encoding("1111 1000 0100 0001 0000 0000 00.. 1000")
"""std r2, 24(r1) in ELFv2, and 40(r1) in ELFv1."""
ADDIS_FROM_R2 = encoding("0011 11.. ...0 0010 .... .... .... ....")
LD_R12 = encoding("1110 1001 100. .... .... .... .... ..00")
