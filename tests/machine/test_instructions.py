"""Each instruction gives the bits that an H100 gave, on drawn operands. An approximate one is as near as the manual says.

Run it under `weft run`. With --record, on an H100, it writes those digests and the card's approximate results.
"""

import argparse
import hashlib
import pathlib
import re

import asynchronous_cases
import driver
import numpy as np
import spellings
from drawing import FORMATS, drawn_floats, random_bits

HERE = pathlib.Path(__file__).resolve().parent
THREADS, BLOCKS = 128, 16
COUNT = THREADS * BLOCKS


def kernel(spelling):
    """A thread has four inputs and, after them, four outputs of 64 bits, two predicates and 16 bytes to work in."""
    loads = "".join(
        f"ld.global.b{bits} %{r}{at}, [%own+{8 * at}]; mov.b{bits} %{r}{4 + at}, 0;\n"
        for r, bits in spellings.WIDTHS.items()
        for at in range(4)
    )
    flags = "".join(f"and.b32 %t, %r{at}, 16; setp.ne.b32 %p{at}, %t, 0; mov.pred %p{4 + at}, 0;\n" for at in range(4))
    stores = "".join(
        f"cvt.u64.u32 %x, %r{at}; xor.b64 %d{at}, %d{at}, %x; cvt.u64.u16 %x, %h{at}; xor.b64 %d{at}, %d{at}, %x;"
        f" st.global.b64 [%own+{8 * at}], %d{at}; selp.b64 %x, 1, 0, %p{at}; st.global.b32 [%own+{48 + 4 * at}], %x;\n"
        for at in range(4, 8)
    )
    return f""".version 8.7
.target sm_90a
.address_size 64
.visible .entry test(.param .u64 data) {{
.reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<8>, %t, %u, %shared; .reg .b64 %d<8>, %own, %global, %x;
.shared .align 16 .b8 work[{16 * THREADS}];
mov.u32 %t, %tid.x; mov.u32 %shared, work; mad.lo.u32 %shared, %t, 16, %shared; mov.u32 %u, %ctaid.x; mad.lo.u32 %t, %u, {THREADS}, %t;
ld.param.u64 %own, [data]; mad.wide.u32 %own, %t, 96, %own; add.u64 %global, %own, 80;
{loads}{flags}{spelling}{"" if spelling.endswith("}") and spelling.startswith("{") else ";"}
{stores}ret;
}}"""


def drawn_operands(spelling):
    bits, choice, other, other_choice = random_bits(spelling, 16 * COUNT).reshape(4, COUNT, 4)
    types = re.findall(
        r"\.(b?f16|tf32|f32|f64|[usb]\d+|e\dm\d)(?:x2)?\b",
        spelling.split(" ")[0] if spelling.startswith(("cvt", "set", "slct")) else spelling,
    )
    floats = [
        name for name in (types[-1:] if spelling.startswith(("cvt", "set", "slct")) else types) if name in FORMATS
    ]
    is_product = "mma." in spelling
    if not floats:
        edges = (
            np.left_shift(np.uint64(1), np.array([0, 7, 8, 15, 16, 31, 32, 63], np.uint64)[bits % 8]) - (bits >> 8) % 2
        )
        return np.select(
            [choice % 8 < 2, choice % 8 == 2, choice % 8 == 3, choice % 8 == 4],
            [bits % 70, 0 - bits % 70, edges, bits >> (choice >> 8) % 64],
            bits,
        )
    exponent_bits, fraction_bits = FORMATS[floats[1 if is_product else 0]]
    # One wild value spoils a whole row of a product.
    are_tame = is_product & (np.arange(COUNT)[:, None] < COUNT * 3 // 4)
    values = drawn_floats(bits, choice, exponent_bits, fraction_bits, are_tame)
    if exponent_bits + fraction_bits == 15:
        values |= drawn_floats(other, other_choice, exponent_bits, fraction_bits, are_tame) << 16
    values[::16, 1] = values[::16, 0]
    return values


def results_of(spelling, operands):
    data = np.zeros((COUNT, 12), np.uint64)
    data[:, :4] = operands
    results = driver.run(kernel(spelling), "test", BLOCKS, THREADS, data)[0][:, 4:10]
    if "f64" in spelling and not spelling.startswith(
        ("cvt.rni.s", "set")
    ):  # which NaN a double's is depends on the assembler's choices
        results[:, :4][
            np.isnan(results[:, :4].view(np.float64))
            & (results[:, :4] >> 32 != 0)
            & (re.match(r"cvt\.\w+\.[su]", spelling) is None)
        ] = 0x7FF8 << 48
    return results


def digest(values):
    return hashlib.sha256(values.tobytes()).hexdigest()[:12]


def key(spelling):
    name = re.search(r"mma\S+", spelling)[0] if "mma." in spelling else spelling.split(" ")[0].strip("{")
    return f"{name or 'b128'}#{hashlib.sha256(spelling.encode()).hexdigest()[:4]}"


def as_float64(bits, type_name):
    if type_name == "f64":
        return bits.view(np.float64)
    words = bits.astype(np.uint32)
    return (
        words.astype(np.uint16).view(np.float16)
        if type_name == "f16"
        else (words << (16 if type_name == "bf16" else 0)).view(np.float32)
    ).astype(np.float64)


def distance_from_card(spelling, ours, cards):
    """In units of the last place; or absolute, for the functions whose error the manual gives so, and over their range."""
    type_name = spelling.split(" ")[0].split(".")[-1]
    x, ours, cards = (
        as_float64(np.ascontiguousarray(bits), type_name)
        for bits in (drawn_operands(spelling)[: len(cards), 0], ours[: len(cards), 0], cards)
    )
    assert (np.isnan(ours) == np.isnan(cards)).all() or spelling.startswith(("sin", "cos")), spelling
    difference = np.where((ours == cards) | np.isnan(cards), 0, np.abs(ours - cards))
    if spelling.startswith(("sin", "cos")):
        return (difference / 2**-23)[np.abs(x) <= np.pi].max()
    exponent_bits, fraction_bits = FORMATS[type_name]
    least = 1 if spelling.startswith("lg2") else 2.0 ** (2 - 2 ** (exponent_bits - 1))
    unit = np.exp2(
        np.floor(np.log2(np.maximum(np.abs(np.nan_to_num(cards)), least)))
        - (20 if "ftz.f64" in spelling else fraction_bits)
    )
    return (difference / unit).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=pathlib.Path, help="the folder to write to")
    record = parser.parse_args().record
    driver.start()
    np.seterr(all="ignore")
    digests = {key(one): digest(results_of(one, drawn_operands(one))) for one in spellings.exact()}
    digests |= {name: digest(values) for name, values in asynchronous_cases.results()}
    approximations = {one: results_of(one, drawn_operands(one)) for one in spellings.approximate()}
    if record:
        (record / "instruction_digests.txt").write_text("".join(f"{name} {value}\n" for name, value in digests.items()))
        np.savez_compressed(
            record / "approximations.npz", **{key(one): results[:, 0] for one, results in approximations.items()}
        )
        return

    recorded = dict(row.split() for row in (HERE / "instruction_digests.txt").read_text().splitlines())
    wrong = [name for name in digests | recorded if digests.get(name) != recorded.get(name)]
    assert not wrong, f"{len(wrong)} of {len(digests)} differ from the card's: {wrong}"
    cards = np.load(HERE / "approximations.npz")
    for spelling, results in approximations.items():
        distance = distance_from_card(spelling, results, cards[key(spelling)])
        print(f"{spelling:40} {distance:8.2f}")
        assert distance <= (256 if spelling.startswith("tanh.approx.f32") else 4), spelling


if __name__ == "__main__":
    main()
