"""MIPS64 Architecture for Programmers, volume II-A, appendix A: instruction bit encodings."""

from pyunwind.arch.bits import encoding

# The opcode field.
SPECIAL, REGIMM, J, JAL, BEQ, BNE, BLEZ, BGTZ = range(0x08)
ADDI, ADDIU, SLTI, SLTIU, ANDI, ORI, XORI, LUI = range(0x08, 0x10)
COP0, COP1, COP2, COP1X, BEQL, BNEL, BLEZL, BGTZL = range(0x10, 0x18)
DADDI, DADDIU, LDL, LDR, SPECIAL2, JALX, MSA, SPECIAL3 = range(0x18, 0x20)
LB, LH, LWL, LW, LBU, LHU, LWR, LWU = range(0x20, 0x28)
SW, LL, LWC2, LLD, LDC2, LD = 0x2B, 0x30, 0x32, 0x34, 0x36, 0x37
SC, SWC2, PCREL, SCD, SDC2, SD = 0x38, 0x3A, 0x3B, 0x3C, 0x3E, 0x3F

# The function field of SPECIAL.
JR, JALR, SYSCALL, BREAK = 0x08, 0x09, 0x0C, 0x0D
ADDU, SUBU, OR, DADDU, DSUBU = 0x21, 0x23, 0x25, 0x2D, 0x2F
TGE, TGEU, TLT, TLTU, TEQ, TNE = 0x30, 0x31, 0x32, 0x33, 0x34, 0x36

# The function field of SPECIAL3.
EXT, DEXTM, DEXTU, DEXT, INS, DINSM, DINSU, DINS = range(8)
RDHWR = 0x3B

# The rt field of REGIMM.
BLTZ, BGEZ, BLTZL, BGEZL = range(0x04)
BLTZAL, BGEZAL, BLTZALL, BGEZALL = range(0x10, 0x14)

# The rs field of COP1.
MFC1, DMFC1, CFC1, MFHC1 = range(4)
BC1, BC1EQZ, BZ_V, BC1NEZ, BNZ_V = 0x08, 0x09, 0x0B, 0x0D, 0x0F
BZ_AND_BNZ = range(0x18, 0x20)

WRITES_RT = {ADDIU, SLTI, SLTIU, ANDI, ORI, XORI, LUI, DADDIU, LDL, LDR, *range(LB, LWU + 1)}
WRITES_RT |= {LL, LLD, LD, SC, SCD}
REASSIGNED = {ADDI, DADDI, LWC2, LDC2, SWC2, SDC2, PCREL}
"""No compiler emits these. Release 6 and Octeon use them for branches, each for its own."""

# What prologues have.
ADDIU_LOWERING_SP = encoding("001001 11101 11101 1...............")
DADDIU_LOWERING_SP = encoding("011001 11101 11101 1...............")
SW_RA = encoding("101011 11101 11111 ................")
SD_RA = encoding("111111 11101 11111 ................")
