"""The instructions that test_instructions.py runs, each as a line of PTX over fixed registers.

A register's letter gives its width: p is a predicate, h has 16 bits, r has 32 and d has 64. Numbers 0 to 3 are inputs, and
4 to 7 are outputs.
"""

import itertools
import re

ROUNDINGS = ["rn", "rz", "rm", "rp"]
INTEGERS = ["u16", "s16", "u32", "s32", "u64", "s64"]
WIDTHS = {"h": 16, "r": 32, "d": 64}
NARROW = ["f16", "f16x2", "bf16", "bf16x2"]


def letter(type_name):
    if type_name == "pred":
        return "p"
    bits = 8 if type_name[0] == "e" else int(re.search(r"\d+", type_name).group())
    return {8: "h", 16: "h", 32: "r", 64: "d"}[bits * (2 if type_name.endswith("x2") else 1)]


def spell(*parts):
    """Yields each choice of modifiers. An empty one is left out."""
    for choice in itertools.product(*([part] if isinstance(part, str) else part for part in parts)):
        yield ".".join(filter(None, choice))


def line(opcode, result, *inputs):
    return f"{opcode} %{letter(result)}4, " + ", ".join(f"%{letter(one)}{at}" for at, one in enumerate(inputs))


def uniform(count, *parts):
    """For an instruction whose operands all have its last type."""
    for opcode in spell(*parts):
        yield line(opcode, *[opcode.split(".")[-1]] * (count + 1))


def integer_arithmetic():
    yield from uniform(2, ["add", "sub", "mul.lo", "mul.hi", "min", "max"], INTEGERS)
    yield from uniform(
        2, ["add.sat.s32", "sub.sat.s32", "min.relu.s32", "max.relu.s32", "min.relu.s16x2", "max.relu.s16x2"]
    )
    yield from uniform(2, ["add", "min", "max"], ["u16x2", "s16x2"])
    yield from uniform(2, "mul24", ["lo", "hi"], ["u32", "s32"])
    yield from uniform(3, "mad24", ["lo", "hi"], ["u32", "s32"])
    yield from uniform(3, ["mad.lo", "mad.hi", "sad"], INTEGERS)
    yield from uniform(3, ["mad.hi.sat.s32", "mad24.hi.sat.s32"])
    yield from uniform(1, ["abs", "neg"], ["s16", "s32", "s64"])
    for narrow, wide in zip(INTEGERS, INTEGERS[2:], strict=False):
        yield line(f"mul.wide.{narrow}", wide, narrow, narrow)
        yield line(f"mad.wide.{narrow}", wide, narrow, narrow, wide)
    for opcode in spell(["div", "rem"], INTEGERS):
        r = letter(opcode[-3:])
        yield f"setp.ne.{opcode[-3:]} %p0, %{r}1, 0; @%p0 {opcode} %{r}4, %{r}0, %{r}1"
    for t, r in [("u32", "r"), ("s32", "r"), ("u64", "d")]:
        for name in ["add", "sub"]:
            yield f"{name}.cc.{t} %{r}4, %{r}0, %{r}1; {name}c.cc.{t} %{r}5, %{r}2, %{r}3; {name}c.{t} %{r}6, 0, 0"
        yield f"mad.lo.cc.{t} %{r}4, %{r}0, %{r}1, %{r}2; madc.hi.cc.{t} %{r}5, %{r}0, %{r}1, %{r}3; addc.{t} %{r}6, 0, 0"
    for opcode in spell(["dp4a", "dp2a.lo", "dp2a.hi"], ["u32", "s32"], ["u32", "s32"]):
        yield line(opcode, "b32", "b32", "b32", "b32")


def bits():
    yield from uniform(2, ["and", "or", "xor"], ["pred", "b16", "b32", "b64"])
    yield from uniform(1, ["not", "cnot"], ["b16", "b32", "b64"])
    yield from uniform(1, ["not.pred", "mov.pred", "brev.b32", "brev.b64"])
    yield from uniform(3, "shf", ["l", "r"], ["clamp", "wrap"], "b32")
    yield from uniform(2, "bmsk", ["clamp", "wrap"], "b32")
    yield from uniform(2, "szext", ["clamp", "wrap"], ["u32", "s32"])
    for opcode in spell("prmt.b32", ["", "f4e", "b4e", "rc8", "ecl", "ecr", "rc16"]):
        yield line(opcode, "b32", "b32", "b32", "b32")
    for opcode in [*spell("shl", ["b16", "b32", "b64"]), *spell("shr", INTEGERS)]:
        yield line(opcode, opcode[-3:], opcode[-3:], "u32")
    for opcode in [*spell(["popc", "clz"], ["b32", "b64"]), *spell("bfind", ["", "shiftamt"], INTEGERS[2:])]:
        yield line(opcode, "u32", opcode[-3:])
    for t in INTEGERS[2:]:
        yield "and.b32 %r1, %r1, 255; and.b32 %r2, %r2, 255; " + line(f"bfe.{t}", t, t, "u32", "u32")
    for t in ["b32", "b64"]:
        yield "and.b32 %r2, %r2, 255; and.b32 %r3, %r3, 255; " + line(f"bfi.{t}", t, t, t, "u32", "u32")
    yield "and.b32 %r1, %r1, 31; shr.s32 %r2, %r2, 27; fns.b32 %r4, %r0, %r1, %r2"
    yield from (f"lop3.b32 %r4, %r0, %r1, %r2, {table}" for table in (0x1A, 0x96, 0xE8))
    yield "lop3.and.b32 %r4|%p4, %r0, %r1, %r2, 0x80, %p0"
    yield "mov.b64 %d4, {%r0, %r1}; mov.b64 {%h4, %h5, %h6, _}, %d2; mov.b32 %r7, {%h0, %h3}"
    yield "{ .reg .b128 q; mov.b128 q, {%d0, %d1}; mov.b128 {%d5, %d4}, q; }"


def video():
    signs = ["u32.u32.u32", "s32.s32.s32", "s32.u32.s32", "u32.s32.u32"]
    for opcode in spell(["vadd", "vsub", "vabsdiff", "vmin", "vmax"], signs):
        yield f"{opcode} %r4, %r0, %r1.h1; {opcode}.add %r5, %r0.b2, %r1, %r2; {opcode} %r6.b1, %r0.h0, %r1.b3, %r2"
    for opcode in spell(["vshl", "vshr"], ["u32.u32.u32", "s32.s32.u32"], ["clamp", "wrap"]):
        yield f"{opcode} %r4, %r0, %r1.b0"
    for opcode in spell("vmad", ["u32.u32.u32", "s32.s32.s32"], ["", "po"], ["", "shr7"]):
        yield f"{opcode} %r4, %r0.h0, %r1.b1, %r2"
    for opcode in spell("vset", ["u32.u32", "s32.u32"], ["lt", "ge"]):
        yield f"{opcode} %r4, %r0, %r1.h0; {opcode}.add %r5, %r0, %r1, %r2"
    for count, mask, selector in [(2, "h1", "h21"), (4, "b310", "b6140")]:
        names = [f"v{name}{count}" for name in ("add", "sub", "absdiff", "min", "max", "avrg")]
        comparisons = spell(f"vset{count}", ["u32.u32", "s32.s32"], ["eq", "le"], ["", "add"])
        for opcode in [*spell(names, signs[:3], ["", "sat", "add"]), *comparisons]:
            yield f"{opcode} %r4, %r0, %r1, %r2; {opcode} %r5.{mask}, %r0.{selector}, %r1, %r2"


def floating_arithmetic():
    for names, count in [(["add", "sub", "mul"], 2), (["fma"], 3)]:
        yield from uniform(count, names, ROUNDINGS, ["f32", "ftz.f32", "sat.f32", "f64"])
        yield from uniform(count, names, "rn", [*NARROW, "ftz.f16", "sat.f16", "ftz.sat.f16x2"])
    yield from uniform(3, "fma.rn.relu", NARROW)
    yield from uniform(2, "div", ROUNDINGS, ["f32", "ftz.f32", "f64"])
    yield from uniform(1, ["rcp", "sqrt"], ROUNDINGS, ["f32", "ftz.f32", "f64"])
    yield from uniform(1, ["abs", "neg"], ["f32", "ftz.f32", "f64", "ftz.f16", *NARROW])
    yield from uniform(2, ["min", "max"], ["", "NaN"], ["", "xorsign.abs"], ["f32", *NARROW])
    yield from uniform(2, ["min", "max"], ["ftz.f32", "ftz.f16x2", "f64"])
    yield from uniform(2, "copysign", ["f32", "f64"])
    for opcode in spell("testp", ["finite", "infinite", "number", "notanumber", "normal", "subnormal"], ["f32", "f64"]):
        yield line(opcode, "pred", opcode[-3:])
    # The assembler fuses these.
    for t in ["f32", "f64", *NARROW]:
        r = letter(t)
        product = f"mul.{t} %{r}7, %{r}0, %{r}1;"
        for sums in [
            "add.T %R4, %R7, %R2",
            "sub.T %R4, %R7, %R2",
            "sub.T %R4, %R2, %R7",
            "add.T %R4, %R7, %R2; add.T %R5, %R3, %R7",
            "mul.T %R6, %R2, %R3; add.T %R4, %R7, %R6",
            "mul.T %R6, %R2, %R3; sub.T %R4, %R6, %R7",
        ]:
            yield f"{product} {sums.replace('T', t).replace('R', r)}; mov.b{WIDTHS[r]} %{r}6, 0; mov.b{WIDTHS[r]} %{r}7, 0"
        yield f"{product} add.{t} %{r}4, %{r}7, %{r}2"


def comparisons():
    ordered = ["eq", "ne", "lt", "le", "gt", "ge"]
    floating = [*ordered, "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"]
    for opcode in [
        *spell("setp", ordered, INTEGERS),
        *spell("setp", ["lo", "ls", "hi", "hs"], "u32"),
        *spell("setp", floating, ["f32", "ftz.f32", "f64", "f16", "bf16"]),
    ]:
        yield line(opcode, "pred", *[opcode.split(".")[-1]] * 2)
    for opcode in spell("setp", ["lt", "geu"], ["and", "or", "xor"], ["f32", "f16x2", "bf16x2"]):
        yield f"{opcode} %p4|%p5, %r0, %r1, !%p0"
    for types in [
        "u32.s32",
        "f32.u64",
        "s32.f32",
        "f32.f64",
        "f16.f16",
        "u16.f16",
        "u32.bf16",
        "f16x2.f16x2",
        "u32.f16x2",
        "bf16x2.bf16x2",
        "bf16.f32",
    ]:
        result, source = types.split(".")
        yield line(f"set.le.{types}", result, source, source)
    for t in ["b16", "b32", "f64"]:
        yield line(f"selp.{t}", t, t, t, "pred")
        yield from (line(f"slct.{sign}".replace("T", t), t, t, t, "b32") for sign in ["T.s32", "T.f32", "ftz.T.f32"])


def conversions():
    def convert(*parts):
        for opcode in spell("cvt", *parts):
            to, source = opcode.split(".")[-2:]
            yield line(opcode, to, *[source] * (2 if to.endswith("x2") and source == "f32" else 1))

    integers = ["u8", "s8", *INTEGERS]
    integral = [rounding + "i" for rounding in ROUNDINGS]
    yield from convert(integers, integers)
    yield from convert(
        "sat", ["u8.s8", "s8.u16", "u16.s32", "s16.s64", "u32.s32", "s32.u32", "s32.u64", "u64.s16", "s64.u64"]
    )
    yield from convert(ROUNDINGS, ["f16", "f32", "f64"], integers)
    yield from convert(ROUNDINGS, "bf16", INTEGERS)
    yield from convert(integral, integers, ["f16", "f32", "f64"])
    yield from convert(integral, INTEGERS, "bf16")
    yield from convert(
        integral, ["f16.f16", "bf16.bf16", "f32.f32", "ftz.f32.f32", "sat.f32.f32", "f64.f64", "ftz.s32.f32"]
    )
    yield from convert(
        ROUNDINGS,
        ["f16.f32", "bf16.f32", "f16.f64", "bf16.f64", "f32.f64", "ftz.f32.f64", "ftz.f16.f32", "sat.f16.f32"],
    )
    yield from convert(
        [
            "f32.f16",
            "f32.bf16",
            "f64.f16",
            "f64.bf16",
            "f64.f32",
            "ftz.f64.f32",
            "sat.f32.f32",
            "ftz.f32.f32",
            "sat.f64.f64",
            "rn.bf16.f16",
            "rn.f16.bf16",
            "rna.tf32.f32",
            "rna.satfinite.tf32.f32",
        ]
    )
    yield from convert(["rn", "rz"], ["", "relu"], ["", "satfinite"], NARROW, "f32")
    yield from convert(["rn", "rz"], ["", "relu"], "tf32.f32")
    yield from convert("rn.satfinite", ["", "relu"], ["e4m3x2", "e5m2x2"], ["f32", "f16x2"])
    yield from convert("rn", ["", "relu"], "f16x2", ["e4m3x2", "e5m2x2"])
    yield from (f"cvt.pack.sat.{t}.s32 %r4, %r0, %r1" for t in ["u16", "s16"])
    yield from (f"cvt.pack.sat.{t}.s32.b32 %r4, %r0, %r1, %r2" for t in ["u8", "s8", "u4", "s4", "u2", "s2"])


def waves():
    for mode in ["up", "down", "bfly", "idx"]:
        yield f"shfl.sync.{mode}.b32 %r4|%p4, %r0, %r1, %r2, -1"
    yield from (f"vote.sync.{mode}.pred %p4, !%p0, -1" for mode in ["all", "any", "uni"])
    yield "vote.sync.ballot.b32 %r4, %p0, -1; elect.sync %r5|%p4, -1; activemask.b32 %r6"
    yield "and.b32 %r0, %r0, 3; match.any.sync.b32 %r4, %r0, -1; match.all.sync.b64 %r5|%p4, %d1, -1"
    for opcode in [
        *spell("redux.sync", ["add", "min", "max"], ["u32", "s32"]),
        *spell("redux.sync", ["and", "or", "xor"], "b32"),
    ]:
        yield f"{opcode} %r4, %r0, -1"
    yield "bar.red.popc.u32 %r4, 0, %p0; bar.red.and.pred %p4, 1, %p0; barrier.red.or.pred %p5, 2, 128, !%p1"
    yield "mov.u32 %r4, %lanemask_le; mov.u32 %r5, %lanemask_gt; mov.u32 %r6, %laneid; mov.u32 %r7, %nctaid.x"


def memory():
    """`%global` and `%shared` point to 16 bytes of the thread's own."""
    operations = [
        *spell("add", ["u32", "s32", "u64", "f32", "f64"]),
        *spell("add.noftz", NARROW),
        "inc.u32",
        "dec.u32",
        *spell(["min", "max"], INTEGERS[2:]),
        *spell(["and", "or", "xor", "exch"], ["b32", "b64"]),
        *spell("cas", ["b16", "b32", "b64"]),
    ]
    for space, operation in itertools.product(["global", "shared"], operations):
        r = letter(operation.split(".")[-1])
        t = f"b{WIDTHS[r]}"
        operands = f"%{r}1, %{r}2" if operation.startswith("cas") else f"%{r}1"
        yield f"st.{space}.{t} [%{space}], %{r}0; atom.{space}.{operation} %{r}4, [%{space}], {operands}; ld.{space}.{t} %{r}5, [%{space}]"
    for operation in ["add.v2.f32", "min.noftz.v2.f16x2", "max.noftz.v2.bf16x2"]:
        yield f"st.global.v2.b32 [%global], {{%r0, %r1}}; red.global.{operation} [%global], {{%r2, %r3}}; ld.global.v2.b32 {{%r4, %r5}}, [%global]"
    yield (
        "{ .reg .b128 a, b; mov.b128 a, {%d0, %d1}; mov.b128 b, {%d2, %d3}; st.global.b128 [%global], a;"
        " atom.global.cas.b128 a, [%global], a, b; mov.b128 {%d4, %d5}, a; ld.global.v2.b64 {%d6, %d7}, [%global]; }"
    )
    for t in ["u8", "s8", "u16", "s16", "s32"]:
        yield f"st.shared.v2.b64 [%shared], {{%d0, %d1}}; ld.shared.{t} %d4, [%shared+4]; ld.shared.v2.{t} {{%r4, %r5}}, [%shared+8]"


def matrices():
    def fragment(r, first, count):
        return "{" + ", ".join(f"%{r}{first + at % 4}" for at in range(count)) + "}"

    # Each operand has the same inputs, in another order.
    def product(shape, types, a, b, c, r="r", last="", kind="mma"):
        sums = "{" + ", ".join(f"%{r}{(at + 1) % 4}" for at in range(c)) + "}"
        factors = "{" + ", ".join(f"%{r}{3 - at % 4}" for at in range(b)) + "}"
        return f"{kind}.sync.aligned.{shape}.row.col.{types}{last} {fragment(r, 4, c)}, {fragment(r, 0, a)}, {factors}, {sums}"

    for t, (shape, a, b) in itertools.product(["f16", "bf16"], [("m16n8k8", 2, 1), ("m16n8k16", 4, 2)]):
        yield product(shape, f"f32.{t}.{t}.f32", a, b, 4)
    yield from (product(shape, "f16.f16.f16.f16", a, b, 2) for shape, a, b in [("m16n8k8", 2, 1), ("m16n8k16", 4, 2)])
    yield from (product(shape, "f32.tf32.tf32.f32", a, b, 4) for shape, a, b in [("m16n8k4", 2, 1), ("m16n8k8", 4, 2)])
    for bits, signs, saturation in itertools.product([8, 4], ["s{0}.s{0}", "u{0}.s{0}"], ["", "satfinite."]):
        k = 128 // bits
        for shape, a, b, c in [(f"m8n8k{k}", 1, 1, 2), (f"m16n8k{k}", 2, 1, 4), (f"m16n8k{2 * k}", 4, 2, 4)]:
            yield product(shape, f"{saturation}s32.{signs.format(bits)}.s32", a, b, c)
    yield product("m16n8k256", "s32.b1.b1.s32", 4, 2, 4, last=".and.popc")
    for shape, a, b, c in [("m8n8k4", 1, 1, 2), ("m16n8k4", 2, 1, 4), ("m16n8k8", 4, 2, 4)]:
        yield product(shape, "f64.f64.f64.f64", a, b, c, "d")
    for (k, a, b), pair, (sums, c) in itertools.product(
        [(16, 2, 1), (32, 4, 2)], ["e4m3.e4m3", "e5m2.e4m3"], [("f32", 4), ("f16", 2)]
    ):
        yield product(f"m16n8k{k}", f"{sums}.{pair}.{sums}", a, b, c)
    yield product("m16n8k16", "f64.f64.f64.f64", 8, 4, 4, "d")
    yield product("m8n8k128", "s32.b1.b1.s32", 1, 1, 2, last=".xor.popc")
    for layouts in ["row.col", "col.row", "row.row"]:
        yield product("m8n8k4", "f16.f16.f16.f16", 2, 2, 4).replace("row.col", layouts)
        for kept in ["%r4, %r5, %r6, %r7, %t, %u, %t, %u", "%t, %u, %t, %u, %r4, %r5, %r6, %r7"]:
            yield f"mma.sync.aligned.m8n8k4.{layouts}.f32.f16.f16.f32 {{{kept}}}, {{%r0, %r1}}, {{%r2, %r3}}, {fragment('r', 1, 8).replace('%r4', '%r0')}"

    sparse = {"f32.f16.f16.f32": 16, "f16.f16.f16.f16": 16, "f32.bf16.bf16.f32": 16, "f32.tf32.tf32.f32": 8}
    sparse |= {"s32.s8.u8.s32": 32, "s32.u4.s4.s32": 64, "f32.e4m3.e5m2.f32": 32}
    for (types, k), size in itertools.product(sparse.items(), [1, 2]):
        selectors = (4 if k <= 16 else 2) // size
        places = "0x4e44eee4, 0xe4ee444e" if "tf32" in types else "0x4e9d8c49, 0xdec8e498"
        for selector in {0, selectors - 1} if size == 2 or "e4m3" not in types else []:
            kind = "mma.sp::ordered_metadata" if selector == 0 else "mma.sp"
            one = product(f"m16n8k{k * size}", types, 2 * size, 2 * size, 2 if types[:3] == "f16" else 4, kind=kind)
            yield f"and.b32 %t, %r2, 0x7777; prmt.b32 %u, {places}, %t; {one}, %u, {selector}"
    yield "movmatrix.sync.aligned.m8n8.trans.b16 %r4, %r0"
    for count, transposed in itertools.product([1, 2, 4], ["", ".trans"]):
        tiles = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16"
        stored = "st.shared.v4.b32 [%shared], {%r0, %r1, %r2, %r3}; bar.warp.sync -1;"
        yield f"{stored} ldmatrix.{tiles} {fragment('r', 4, count)}, [%shared]"
        yield f"{stored} stmatrix.{tiles} [%shared], {fragment('r', 0, count)}; bar.warp.sync -1; ld.shared.v4.b32 {fragment('r', 4, 4)}, [%shared]"


def vector_registers():
    yield "{ .reg .v2 .b32 pair; mov.b64 pair, %d0; add.u32 pair.x, pair.x, pair.g; mov.b64 %d4, pair; }"
    yield "{ .reg .v4 .b32 quad<2>; ld.global.v4.b32 quad1, [%own]; mov.b32 %r4, quad1.w; mov.b32 %r5, quad1.r; }"


def exact():
    groups = [
        integer_arithmetic,
        bits,
        video,
        floating_arithmetic,
        comparisons,
        conversions,
        waves,
        memory,
        matrices,
        vector_registers,
    ]
    return [spelling for group in groups for spelling in group()]


def approximate():
    yield from uniform(1, ["rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos"], "approx", ["", "ftz"], "f32")
    yield from uniform(1, "tanh.approx", ["f32", "f16", "bf16"])
    yield from uniform(
        1, ["ex2.approx.f16", "ex2.approx.ftz.bf16", "rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64", "rsqrt.approx.f64"]
    )
    yield from uniform(2, "div", ["approx", "full"], "f32")
