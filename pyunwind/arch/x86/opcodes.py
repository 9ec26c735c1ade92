"""x86 opcodes and prefixes. Intel SDM volume 2, appendix A.

An opcode has 0x100 added after the escape 0F, 0x200 after 0F 38, and 0x300 after 0F 3A. A name that ends
in 8 has an operand or a constant of one byte. RM is ModRM's operand, and REG its register.
"""


def span(first: int, last: int, step: int = 1) -> frozenset[int]:
    return frozenset(range(first, last + 1, step))


# Prefixes and escapes.
ES, CS, SS, DS, FS, GS = 0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65
OPERAND_SIZE, ADDRESS_SIZE, LOCK, REPNE, REP = 0x66, 0x67, 0xF0, 0xF2, 0xF3
PREFIXES = frozenset({ES, CS, SS, DS, FS, GS, OPERAND_SIZE, ADDRESS_SIZE, LOCK, REPNE, REP})
REX = INC_OR_DEC = span(0x40, 0x4F)
"""A prefix in 64-bit mode, and an instruction in 32-bit mode."""
REX_B, REX_X, REX_R, REX_W = 1, 2, 4, 8
ESCAPE, ESCAPE_38, ESCAPE_3A = 0x0F, 0x138, 0x13A
PAGE_0F, PAGE_0F38, PAGE_0F3A = span(0x100, 0x1FF), span(0x200, 0x2FF), span(0x300, 0x3FF)
VEX2, VEX3, EVEX = 0xC5, 0xC4, 0x62

# The eight arithmetic operations, as bits 3-5 of their opcodes and the groups with a constant number them.
ADD, OR, ADC, SBB, AND, SUB, XOR, CMP = OPERATIONS = range(8)
TO_RM8, TO_RM, TO_REG8, TO_REG, TO_AL, TO_AX = range(6)
"""Their forms, in bits 0-2."""


def arithmetic(*forms: int, operations: tuple[int, ...] | range = OPERATIONS) -> frozenset[int]:
    return frozenset((operation << 3) | form for operation in operations for form in forms)


ARITHMETIC8, ARITHMETIC_IMM, ARITHMETIC8_OLD, ARITHMETIC_IMM8 = 0x80, 0x81, 0x82, 0x83
SHIFT8_IMM8, SHIFT_IMM8, SHIFT8_1, SHIFT_1, SHIFT8_CL, SHIFT_CL = 0xC0, 0xC1, 0xD0, 0xD1, 0xD2, 0xD3
SHLD_IMM8, SHLD_CL, SHRD_IMM8, SHRD_CL = 0x1A4, 0x1A5, 0x1AC, 0x1AD
IMUL_IMM, IMUL_IMM8, IMUL = 0x69, 0x6B, 0x1AF
TEST8, TEST, TEST_AL, TEST_AX = 0x84, 0x85, 0xA8, 0xA9
BTS, BTR, BTC, BIT_TEST_IMM8, POPCNT, BSF, BSR = 0x1AB, 0x1B3, 0x1BB, 0x1BA, 0x1B8, 0x1BC, 0x1BD
XADD, BSWAP, SETCC, CMOVCC = 0x1C1, span(0x1C8, 0x1CF), span(0x190, 0x19F), span(0x140, 0x14F)
AAM, AAD, SALC, DECIMAL_ADJUSTS = 0xD4, 0xD5, 0xD6, span(0x27, 0x3F, 8)

# Groups in which REG says what is done.
UNARY8, UNARY = 0xF6, 0xF7
TESTS, NOT_OR_NEG = (0, 1), (2, 3)
"""The other four multiply and divide, into ax and dx."""
INC_OR_DEC8, INDIRECT = 0xFE, 0xFF
INC_RM, DEC_RM, CALL_RM, FAR_CALL_RM, JMP_RM, FAR_JMP_RM, PUSH_RM = range(7)

# Moves.
XCHG8, XCHG, MOV_TO_RM8, MOV_TO_RM, MOV_TO_REG8, MOV_TO_REG = range(0x86, 0x8C)
MOV_FROM_SEGMENT, LEA, MOV_TO_SEGMENT = 0x8C, 0x8D, 0x8E
MOV_RM8_IMM, MOV_RM_IMM, MOV_REG8_IMM, MOV_REG_IMM = 0xC6, 0xC7, span(0xB0, 0xB7), span(0xB8, 0xBF)
MOV_ABSOLUTE, XCHG_AX = span(0xA0, 0xA3), span(0x91, 0x97)
MOVSXD, MOVZX, MOVSX = 0x63, frozenset({0x1B6, 0x1B7}), frozenset({0x1BE, 0x1BF})
NOP_RM = 0x11F

# The stack.
PUSH, POP = span(0x50, 0x57), span(0x58, 0x5F)
PUSH_IMM, PUSH_IMM8, POP_RM, PUSHF, POPF = 0x68, 0x6A, 0x8F, 0x9C, 0x9D
PUSH_SEGMENT = frozenset({0x06, 0x0E, 0x16, 0x1E, 0x1A0, 0x1A8})
POP_SEGMENT = frozenset({0x07, 0x17, 0x1F, 0x1A1, 0x1A9})
PUSHA, POPA, ENTER, LEAVE = 0x60, 0x61, 0xC8, 0xC9

# The flow of control.
JCC8, JCC, LOOPS = span(0x70, 0x7F), span(0x180, 0x18F), span(0xE0, 0xE3)
CALL, JMP, JMP8, RET_IMM16, RET = 0xE8, 0xE9, 0xEB, 0xC2, 0xC3
FAR_CALL, FAR_JMP, FAR_RET_IMM16, FAR_RET, IRET = 0x9A, 0xEA, 0xCA, 0xCB, 0xCF
INT1, INT3, INT, HLT, UD0, UD1, UD2 = 0xF1, 0xCC, 0xCD, 0xF4, 0x1FF, 0x1B9, 0x10B

# The system.
SYSCALL, CLTS, SYSRET, INVD, WBINVD = range(0x105, 0x10A)
SYSENTER, MSRS_AND_COUNTERS, CPUID, RSM = 0x134, span(0x130, 0x137), 0x1A2, 0x1AA
IN_OR_OUT_IMM8 = span(0xE4, 0xE7)

# Floating point and vectors.
X87, FEMMS, NOW_3D, EMMS_OR_VZEROUPPER = span(0xD8, 0xDF), 0x10E, 0x10F, 0x177
MOVUPS, MOVAPS, XORPS = frozenset({0x110, 0x111}), frozenset({0x128, 0x129}), 0x157
SHUFFLES_AND_SHIFTS, CMPPS, PINSRW, PEXTRW, SHUFPS = span(0x170, 0x173), 0x1C2, 0x1C4, 0x1C5, 0x1C6
CVTTSS2SI, CVTSS2SI, MOVMSKPS, PMOVMSKB, PEXTRB, PEXTRD = 0x12C, 0x12D, 0x150, 0x1D7, 0x314, 0x316
MOVBE_OR_CRC32, BIT_MANIPULATION, RORX = span(0x2F0, 0x2F1), span(0x2F2, 0x2F7), 0x3F0

# What follows an opcode.
WITH_MODRM = frozenset(
    {*arithmetic(TO_RM8, TO_RM, TO_REG8, TO_REG), *span(ARITHMETIC8, POP_RM), *span(SHIFT8_1, SHIFT_CL)}
    | {MOVSXD, IMUL_IMM, IMUL_IMM8, SHIFT8_IMM8, SHIFT_IMM8, MOV_RM8_IMM, MOV_RM_IMM, *X87}
    | {VEX2, VEX3, EVEX}  # In 32-bit mode also LDS, LES and BOUND.
    | {UNARY8, UNARY, INC_OR_DEC8, INDIRECT, *PAGE_0F, *PAGE_0F38, *PAGE_0F3A}
).difference(
    {SYSCALL, CLTS, SYSRET, INVD, WBINVD, UD2, FEMMS, EMMS_OR_VZEROUPPER, CPUID, RSM},
    *(MSRS_AND_COUNTERS, JCC, PUSH_SEGMENT, POP_SEGMENT, BSWAP),
)
WITH_BYTE = frozenset(
    {*arithmetic(TO_AL), ARITHMETIC8, ARITHMETIC8_OLD, ARITHMETIC_IMM8, IMUL_IMM8, TEST_AL, AAM, AAD}
    | {*MOV_REG8_IMM, MOV_RM8_IMM, PUSH_IMM8, SHIFT8_IMM8, SHIFT_IMM8, SHLD_IMM8, SHRD_IMM8, BIT_TEST_IMM8}
    | {*JCC8, *LOOPS, JMP8, INT, *IN_OR_OUT_IMM8}
    | {NOW_3D, *SHUFFLES_AND_SHIFTS, CMPPS, PINSRW, PEXTRW, SHUFPS, *PAGE_0F3A}
)
WITH_OPERAND = arithmetic(TO_AX) | MOV_REG_IMM | {PUSH_IMM, IMUL_IMM, ARITHMETIC_IMM, TEST_AX, MOV_RM_IMM}
"""A constant as wide as the operands, but of 64 bits only in a move to a register."""
WITH_DISTANCE = JCC | {CALL, JMP}

# What an instruction does.
BRANCHES = JCC8 | JCC | LOOPS
OTHER_PUSHES = PUSH_SEGMENT | {PUSH_IMM, PUSH_IMM8, PUSHF}
OTHER_POPS = POP_SEGMENT | {POP_RM, POPF}
TRAPS = frozenset(
    {INT1, INT3, HLT, UD0, UD1, UD2, FAR_CALL, FAR_JMP, FAR_RET, FAR_RET_IMM16, IRET, PUSHA, POPA, ENTER}
)
"""With the far transfers and the stack instructions that compilers do not emit."""
VEX_WRITES_REG = BIT_MANIPULATION | {MOVMSKPS, PEXTRW, PMOVMSKB, RORX}
WRITES_REG = frozenset(
    {*arithmetic(TO_REG8, TO_REG, operations=range(CMP)), IMUL, IMUL_IMM, IMUL_IMM8, POPCNT, BSF, BSR, XADD}
    | {MOV_TO_REG8, MOV_TO_REG, MOVSXD, *MOVZX, *MOVSX, *CMOVCC, LEA, XCHG, *MOVBE_OR_CRC32}
    | {CVTTSS2SI, CVTSS2SI, *VEX_WRITES_REG}
    | {*INC_OR_DEC, *XCHG_AX, *MOV_REG8_IMM, *MOV_REG_IMM, *BSWAP}  # These have it in the opcode.
)
WRITES_RM = frozenset(
    {*arithmetic(TO_RM8, TO_RM, operations=range(CMP)), INC_OR_DEC8, INDIRECT, BTS, BTR, BTC, *SETCC}
    | {MOV_TO_RM8, MOV_TO_RM, MOV_RM8_IMM, MOV_RM_IMM, XCHG8, XCHG, PEXTRB, PEXTRD}
    | {SHIFT8_IMM8, SHIFT_IMM8, *span(SHIFT8_1, SHIFT_CL), SHLD_IMM8, SHLD_CL, SHRD_IMM8, SHRD_CL}
)
WRITES_AX = arithmetic(TO_AL, TO_AX, operations=range(CMP))
BYTE_SIZED = frozenset(
    {*arithmetic(TO_RM8, TO_REG8, TO_AL), ARITHMETIC8, UNARY8, INC_OR_DEC8, SHIFT8_IMM8, SHIFT8_1, SHIFT8_CL}
    | {XCHG8, MOV_TO_RM8, MOV_TO_REG8, MOV_RM8_IMM, *MOV_REG8_IMM, *SETCC}
)
