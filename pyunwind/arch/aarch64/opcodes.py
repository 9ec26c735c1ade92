"""A64 encodings. Arm Architecture Reference Manual for A-profile, section C4.1."""

from pyunwind.arch.bits import encoding

# The top-level groups.
RESERVED = encoding("0..0 000. .... .... .... .... .... ....")
BRANCH_OR_SYSTEM = encoding("...1 01.. .... .... .... .... .... ....")
LOAD_OR_STORE = encoding(".... 1.0. .... .... .... .... .... ....")
WITH_IMMEDIATE = encoding("...1 00.. .... .... .... .... .... ....")
WITH_REGISTERS = encoding(".... 101. .... .... .... .... .... ....")

B_OR_BL = encoding(".001 01.. .... .... .... .... .... ....")
B_COND = encoding("0101 0100 .... .... .... .... .... ....")
CBZ_OR_CBNZ = encoding(".011 010. .... .... .... .... .... ....")
TBZ_OR_TBNZ = encoding(".011 011. .... .... .... .... .... ....")
TO_REGISTER = encoding("1101 011. .... .... .... .... .... ....")
BLR, RET = 1, 2
"""Bits 23 to 21 of a branch to a register, with or without authentication."""
EXCEPTION = encoding("1101 0100 .... .... .... .... .... ....")
SVC = encoding("1101 0100 000. .... .... .... .... ....")
MRS = encoding("1101 0101 001. .... .... .... .... ....")

ADD_OR_SUB = encoding("1.01 0001 0... .... .... .... .... ....")
ADD_OR_SUB_UXTX = encoding("1.00 1011 001. .... 0110 00.. .... ....")
ADD_OR_SUB_EXTENDED = encoding("..00 1011 ..1. .... .... .... .... ....")
ADDVL_OR_ADDPL_TO_SP = encoding("0000 0100 0.1. .... 0101 .... ...1 1111")
LOGICAL = encoding("...1 0010 0... .... .... .... .... ....")
ANDS = encoding(".111 0010 0... .... .... .... .... ....")
CCMP_OR_CCMN = encoding("...1 1010 010. .... .... .... .... ....")
MOV = encoding("1010 1010 000. .... 0000 0011 111. ....")
MOVZ = encoding(".101 0010 1... .... .... .... .... ....")

PAIR = encoding("..10 1... .... .... .... .... .... ....")
SCALED_OFFSET = encoding("..11 1..1 .... .... .... .... .... ....")
UNSCALED_OFFSET = encoding("..11 1..0 ..0. .... .... .... .... ....")
POST_INDEX, PRE_INDEX = 1, 3

# What prologues, setjmp and linkers' stubs have.
STP_LOWERING_SP = encoding("1010 1001 101. .... .... ..11 111. ....")
STR_LOWERING_SP = encoding("1111 1000 0001 .... .... 1111 111. ....")
SUB_SP_IMMEDIATE = encoding("1101 0001 0... .... .... ..11 1111 1111")
SUB_SP_REGISTER = encoding("1100 1011 001. .... 0110 0011 1111 1111")
STP_X30_SECOND = encoding("1010 1001 .0.. .... .111 1011 111. ....")
STP_X30_FIRST = encoding("1010 1001 .0.. .... .... ..11 1111 1110")
STR_X30 = encoding("1111 100. 00.. .... .... ..11 1111 1110")
MOV_TO_X30 = encoding("1010 1010 000. .... 0000 0011 1111 1110")
ADRP_X16 = encoding("1..1 0000 .... .... .... .... ...1 0000")
ADD_X16_X16 = encoding("1001 0001 00.. .... .... ..10 0001 0000")
LDR_X17_X16 = encoding("1111 1001 01.. .... .... ..10 0001 0001")
BR_X16, BTI_C, AUTIA1716 = 0xD61F0200, 0xD503245F, 0xD503219F
