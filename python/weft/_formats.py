"""The named formats, with their values from C++."""

from weft._native import formats, number_formats
from weft._values import NumberFormat, QuantFormat

tf32 = NumberFormat(*number_formats["tf32"])
"""The 11 significant bits that NVIDIA's matrix units read of a `float32`, truncating the rest."""

hopper_fp8_accumulator = NumberFormat(*number_formats["hopper_fp8_accumulator"])
"""The sums of an H100's matrix units for 8-bit floats: stored as `float32`, with 14 significant bits."""

mxfp8 = QuantFormat(**formats["mxfp8"])
"""E4M3 elements, with a power-of-two scale for each block of 32."""

mxfp8_e5m2 = QuantFormat(**formats["mxfp8_e5m2"])
"""E5M2 elements, with a power-of-two scale for each block of 32."""

mxfp6 = QuantFormat(**formats["mxfp6"])
"""E2M3 elements, with a power-of-two scale for each block of 32."""

mxfp6_e3m2 = QuantFormat(**formats["mxfp6_e3m2"])
"""E3M2 elements, with a power-of-two scale for each block of 32."""

mxfp4 = QuantFormat(**formats["mxfp4"])
"""E2M1 elements, with a power-of-two scale for each block of 32."""

mxint8 = QuantFormat(**formats["mxint8"])
"""Signed bytes with six fraction bits, and a power-of-two scale for each block of 32."""

nvfp4 = QuantFormat(**formats["nvfp4"])
"""E2M1 elements, with an E4M3 scale for each block of 16, and one global scale."""

fp8_per_tensor = QuantFormat(**formats["fp8_per_tensor"])
"""E4M3 elements, with one `float32` scale for all."""

fp8_per_row = QuantFormat(**formats["fp8_per_row"])
"""E4M3 elements, with a `float32` scale for each row."""

fp8_1x128 = QuantFormat(**formats["fp8_1x128"])
"""E4M3 elements, with a `float32` scale for each 128 of a row."""

fp8_128x128 = QuantFormat(**formats["fp8_128x128"])
"""E4M3 elements, with a `float32` scale for each block of 128 by 128."""

int4_asymmetric = QuantFormat(**formats["int4_asymmetric"])
"""Unsigned 4-bit integers, with a `float32` scale and a zero point for each 128 of a row."""

int4_symmetric = QuantFormat(**formats["int4_symmetric"])
"""4-bit integers in which 8 stands for zero, with a `float32` scale for each 128 of a row."""
