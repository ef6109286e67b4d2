"""The named formats, with their values from C++."""

from weft._native import formats, number_formats
from weft._values import NumberFormat, QuantFormat

tf32 = NumberFormat(*number_formats["tf32"])
hopper_fp8_accumulator = NumberFormat(*number_formats["hopper_fp8_accumulator"])

mxfp8 = QuantFormat(**formats["mxfp8"])
mxfp8_e5m2 = QuantFormat(**formats["mxfp8_e5m2"])
mxfp6 = QuantFormat(**formats["mxfp6"])
mxfp6_e3m2 = QuantFormat(**formats["mxfp6_e3m2"])
mxfp4 = QuantFormat(**formats["mxfp4"])
mxint8 = QuantFormat(**formats["mxint8"])
nvfp4 = QuantFormat(**formats["nvfp4"])
fp8_per_tensor = QuantFormat(**formats["fp8_per_tensor"])
fp8_per_row = QuantFormat(**formats["fp8_per_row"])
fp8_1x128 = QuantFormat(**formats["fp8_1x128"])
fp8_128x128 = QuantFormat(**formats["fp8_128x128"])
int4_asymmetric = QuantFormat(**formats["int4_asymmetric"])
int4_symmetric = QuantFormat(**formats["int4_symmetric"])
