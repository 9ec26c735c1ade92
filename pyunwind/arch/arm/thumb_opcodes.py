"""T32 encodings. ARMv7-A Architecture Reference Manual, chapter A6."""

from pyunwind.arch.bits import encoding

FIRST_WIDE = 0xE800
"""A halfword from here up starts an instruction of four bytes."""

# Narrow instructions, by their top five bits.
LSL, LSR, ASR, ADD_OR_SUB, MOVS, CMP, ADDS, SUBS, BETWEEN_REGISTERS, LDR_LITERAL = range(0x0A)
LDR, LDRB, LDRH, STR_SP, LDR_SP, ADR, ADD_FROM_SP = 0x0D, 0x0F, 0x11, 0x12, 0x13, 0x14, 0x15
STM, LDM, B = 0x18, 0x19, 0x1C
# By their top seven: ldrsb, ldr, ldrh, ldrb and ldrsh with an index register.
INDEXED_LOADS = range(0x2B, 0x30)
# By their top eight.
ADD_HIGH, MOV_HIGH, BX_OR_BLX, ADJUST_SP, EXTEND, REVERSE = 0x44, 0x46, 0x47, 0xB0, 0xB2, 0xBA
BKPT, IT_OR_HINT, BHI, UDF, SVC = 0xBE, 0xBF, 0xD8, 0xDE, 0xDF

B_COND = encoding("1101 .... .... ....")
CBZ_OR_CBNZ = encoding("1011 .0.1 .... ....")
PUSH = encoding("1011 010. .... ....")
PUSH_WITH_LR = encoding("1011 0101 .... ....")
POP = encoding("1011 110. .... ....")
SUB_SP = encoding("1011 0000 1... ....")
ADD_OR_SUB_IMMEDIATE = encoding("0001 11.. .... ....")
DATA_PROCESSING = encoding("0100 00.. .... ....")
COMPARISONS = 8, 10, 11
"""tst, cmp and cmn, in bits 9 to 6 of DATA_PROCESSING."""
BX_PC, NOP, MOV_R8_R8, B_TO_PREVIOUS = 0x4778, 0xBF00, 0x46C0, 0xE7FD

# The first halfwords of wide instructions.
BHI_W = encoding("1111 0.10 00.. ....")
CMP_W, LDR_LITERAL_W = 0xF1B0, 0xF8DF

# Wide instructions, with the first halfword on top.
LDM_OR_STM = encoding("1110 100. .0.. .... .... .... .... ....")
DUAL_OR_EXCLUSIVE = encoding("1110 100. .1.. .... .... .... .... ....")
TBB_OR_TBH = encoding("1110 1000 1101 1111 1111 0000 000. ....")
COPROCESSOR = encoding(".... 11.. .... .... .... .... .... ....")
NEON_ARITHMETIC = encoding(".... 1111 .... .... .... .... .... ....")
BRANCH_OR_CONTROL = encoding("1111 0... .... .... 1... .... .... ....")
B_COND_OR_CONTROL = encoding("1111 0... .... .... 10.0 .... .... ....")
CONTROL = encoding("1111 0.11 1... .... 10.0 .... .... ....")
UDF_W = encoding("1111 0111 1111 .... 10.0 .... .... ....")
SINGLE_TRANSFER = encoding("1111 100. .... .... .... .... .... ....")
NEON_TRANSFER = encoding("1111 1001 ...0 .... .... .... .... ....")
LONG_MULTIPLY = encoding("1111 1011 1... .... .... .... .... ....")
WITH_IMMEDIATE = encoding("1111 0... .... .... .... .... .... ....")
WITH_UNSHIFTED_REGISTER = encoding("1110 101. .... .... .000 .... 0000 ....")
# Bits 25 to 21 of WITH_IMMEDIATE. WITH_UNSHIFTED_REGISTER has the first three in bits 24 to 21.
ORR, ADD, SUB, ADDW, MOVW, SUBW = 0x02, 0x08, 0x0D, 0x10, 0x12, 0x15
PUSH_W = encoding("1110 1001 0010 1101 0.0. .... .... ....")
PUSH_W_WITH_LR = encoding("1110 1001 0010 1101 010. .... .... ....")
PUSH_ONE = encoding("1111 1000 0100 1101 .... 1101 0000 0100")
PUSH_LR = encoding("1111 1000 0100 1101 1110 1101 0000 0100")
NOP_W = 0xF3AF8000
