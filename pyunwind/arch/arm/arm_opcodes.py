"""A32 encodings. ARMv7-A Architecture Reference Manual, chapter A5."""

from pyunwind.arch.bits import encoding

# The condition, in bits 31 to 28.
ALWAYS, UNCONDITIONAL = 14, 15
# The groups, in bits 27 to 25.
WITH_REGISTERS, WITH_IMMEDIATE, TRANSFER, INDEXED_TRANSFER, MULTIPLE, BRANCH = range(6)
# The data-processing operations, in bits 24 to 21.
SUB, ADD, TST, CMN, MOV = 2, 4, 8, 11, 13
# The bits that the manual calls P, U, B, W and L in a load or store.
BEFORE, UPWARDS, BYTE, WRITES_BACK, LOADS = 1 << 24, 1 << 23, 1 << 22, 1 << 21, 1 << 20

UDF = encoding(".... 0111 1111 .... .... .... 1111 ....")
BKPT = encoding(".... 0001 0010 .... .... .... 0111 ....")
BX = encoding(".... 0001 0010 1111 1111 1111 0001 ....")
BLX = encoding(".... 0001 0010 1111 1111 1111 0011 ....")
MOV_LR_PC = encoding(".... 0001 1010 0000 1110 0000 0000 1111")
LDR_PC_FROM_NEXT_WORD = encoding(".... 0101 0001 1111 1111 0000 0000 0100")
MOVW = encoding(".... 0011 0000 .... .... .... .... ....")
UNSHIFTED = encoding(".... .... .... .... .... 0000 0000 ....")
MEDIA = encoding(".... 011. .... .... .... .... ...1 ....")
SIGNED_MULTIPLY = encoding(".... 0111 0... .... .... .... ...1 ....")
MULTIPLY_OR_EXTRA_TRANSFER = encoding(".... 000. .... .... .... .... 1..1 ....")
NEON_TRANSFER = encoding("1111 0100 ...0 .... .... .... .... ....")
MRRC = encoding(".... 1100 0101 .... .... .... .... ....")
MRC = encoding(".... 1110 ...1 .... .... .... ...1 ....")
VLDM_OR_VSTM_WRITING_BACK = encoding(".... 110. ..1. .... .... .... .... ....")
LDR_LITERAL = encoding(".... 0101 1001 1111 .... .... .... ....")
VLDR_LITERAL = encoding(".... 1101 1.01 1111 .... .... .... ....")

# What prologues, padding and linkers' stubs have.
PUSH = encoding("1110 1001 0010 1101 .... .... .... ....")
PUSH_WITH_LR = encoding("1110 1001 0010 1101 .1.. .... .... ....")
PUSH_ONE = encoding("1110 0101 0010 1101 .... 0000 0000 0100")
PUSH_LR = encoding("1110 0101 0010 1101 1110 0000 0000 0100")
POP = encoding("1110 1000 1011 1101 .... .... .... ....")
SUB_SP = encoding("1110 0010 0100 1101 1101 .... .... ....")
ADD_IP_PC = encoding("1110 0010 1000 1111 1100 .... .... ....")
ADD_IP_IP = encoding("1110 0010 1000 1100 1100 .... .... ....")
LDR_PC_IP = encoding("1110 0101 1011 1100 1111 .... .... ....")
BX_LR, NOP, MOV_R0_R0 = 0xE12FFF1E, 0xE320F000, 0xE1A00000
MVN_R0_F000, SUB_PC_R0_31 = 0xE3E00A0F, 0xE240F01F
"""The jump to __kuser_get_tls, on CPUs that have no register for the thread pointer."""
