"""RV64GC encodings. The RISC-V Instruction Set Manual, volume I: the instruction set listings."""

# The major opcode, in bits 6 to 0.
LOAD, OP_IMM, AUIPC, OP_IMM_32, STORE, AMO, OP, LUI = 0x03, 0x13, 0x17, 0x1B, 0x23, 0x2F, 0x33, 0x37
OP_32, BRANCH, JALR, JAL, SYSTEM = 0x3B, 0x63, 0x67, 0x6F, 0x73
WRITES_RD = {LOAD, OP_IMM, AUIPC, OP_IMM_32, AMO, OP, OP_32, SYSTEM}

# funct3, and funct7.
ADD_OR_SUB, DOUBLEWORD = 0, 3
ADD, SUB = 0x00, 0x20

# Compressed instructions, as (quadrant, funct3).
C_ADDI4SPN, C_LW, C_LD = (0, 0), (0, 2), (0, 3)
C_ADDI, C_ADDIW, C_LI, C_LUI_OR_ADDI16SP, C_ARITHMETIC, C_J, C_BEQZ, C_BNEZ = ((1, n) for n in range(8))
C_SLLI, C_LWSP, C_LDSP, C_JUMP_OR_MOVE, C_SDSP = (2, 0), (2, 2), (2, 3), (2, 4), (2, 7)

EBREAK, UNIMP, C_EBREAK, C_UNIMP = 0x00100073, 0xC0001073, 0x9002, 0x0000
