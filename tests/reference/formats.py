"""The table of formats. A new format is a new row here."""

from dataclasses import replace

from .codecs import (
    BFLOAT16,
    E2M0,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    FLOAT16,
    FLOAT32,
    INT3,
    INT4,
    INT6,
    INT8,
    UE5M3,
    Ties,
)
from .lookup_tables import lookup_table
from .quantizers import (
    block_scaled,
    fouroversix,
    ggml,
    mx,
    mx_best_phase,
    nvfp4,
    per_row,
    per_tensor,
)
from .tensor import Format, Rule

MX_RULES = (Rule.ROUND_UP, Rule.EVEN, Rule.CEIL)
FOUR_OVER_SIX = (Rule.FOUR_OVER_SIX,)

# The scales of int4_g32 stay below 2^125, so that decoding is finite.
BOUNDED_BFLOAT16 = replace(BFLOAT16, largest=(2 - 2**-7) * 2**124)

# Each row gives the name, the quantizer, the block size, the element type and the scale type.
MAIN_FORMATS = (
    Format("mxfp4", mx, 32, E2M1, E8M0, other_rules=MX_RULES),
    Format("nvfp4", nvfp4, 16, E2M1, E4M3, other_rules=(Rule.FOUR_OVER_SIX, Rule.TILED)),
    Format("nvint4", fouroversix, 16, INT4, E4M3),
    Format("if4", fouroversix, 16, E2M1, E4M3, integer=INT4),
)

# These are in the order of family.tsv.
FAMILY_FORMATS = (
    Format("mxfp3", mx, 32, E2M0, E8M0, other_rules=MX_RULES),
    Format("nvfp3", fouroversix, 16, E2M0, E4M3),
    Format("if3", fouroversix, 16, E2M0, E4M3, integer=INT3),
    Format("nvint3", fouroversix, 16, INT3, E4M3),
    Format("mxfp3_bs8", mx, 8, E2M0, E8M0, other_rules=MX_RULES),
    Format("nvfp3_bs8", fouroversix, 8, E2M0, E4M3),
    Format("if3_bs8", fouroversix, 8, E2M0, E4M3, integer=INT3),
    Format("nvint3_bs8", fouroversix, 8, INT3, E4M3),
    Format("mxfp4_bs8", mx, 8, E2M1, E8M0, other_rules=MX_RULES),
    Format("nvfp4_bs8", fouroversix, 8, E2M1, E4M3, other_rules=FOUR_OVER_SIX),
    Format("if4_bs8", fouroversix, 8, E2M1, E4M3, integer=INT4),
    Format("nvint4_bs8", fouroversix, 8, INT4, E4M3),
    Format("mxfp6_e2m3", mx, 32, E2M3, E8M0, other_rules=MX_RULES),
    Format("nvfp6_e2m3", fouroversix, 16, E2M3, E4M3),
    Format("if6_e2m3", fouroversix, 16, E2M3, E4M3, integer=INT6),
    Format("nvint6", fouroversix, 16, INT6, E4M3),
    Format("mxfp6_e3m2", mx, 32, E3M2, E8M0, other_rules=MX_RULES),
    Format("nvfp6_e3m2", fouroversix, 16, E3M2, E4M3),
    Format("if6_e3m2", fouroversix, 16, E3M2, E4M3, integer=INT6),
    Format("mxfp8_e4m3", mx, 32, E4M3, E8M0, other_rules=MX_RULES),
    Format("mxfp8_e5m2", mx, 32, E5M2, E8M0, other_rules=MX_RULES),
    Format("nvfp4_ue5m3", block_scaled, 16, E2M1, UE5M3, other_rules=FOUR_OVER_SIX),
    Format("mxfp4_phase", mx_best_phase, 32, E2M1, E8M0),
    Format("fp4_f32", block_scaled, 16, E2M1, FLOAT32),
    Format("int4_g32", block_scaled, 32, INT4, BOUNDED_BFLOAT16),
    Format("fp8_tensor", per_tensor, 32, E4M3, None),
    Format("fp8_row", per_row, 32, E4M3, None),
    Format("fp8_1x128", block_scaled, 128, E4M3, FLOAT32),
    Format("fp8_128x128", block_scaled, 128, E4M3, FLOAT32, block_rows=128),
    Format("lut3", lookup_table, 32, INT3, None, block_rows=8),
    Format("lut3_e8m0", lookup_table, 32, INT3, E8M0, block_rows=8),
    Format("int8_g32", ggml, 32, replace(INT8, ties=Ties.AWAY_FROM_ZERO), FLOAT16),
)

FORMATS = {fmt.name: fmt for fmt in MAIN_FORMATS + FAMILY_FORMATS}

# The main formats under each of their rules, as hashes.tsv and blocks/manifest.tsv name them.
VARIANTS = {
    "mxfp4_floor": (FORMATS["mxfp4"], Rule.STANDARD),
    "mxfp4_rceil": (FORMATS["mxfp4"], Rule.ROUND_UP),
    "mxfp4_even": (FORMATS["mxfp4"], Rule.EVEN),
    "mxfp4_ceil": (FORMATS["mxfp4"], Rule.CEIL),
    "nvfp4": (FORMATS["nvfp4"], Rule.STANDARD),
    "nvfp4_46": (FORMATS["nvfp4"], Rule.FOUR_OVER_SIX),
    "nvint4": (FORMATS["nvint4"], Rule.STANDARD),
    "if4": (FORMATS["if4"], Rule.STANDARD),
}
