"""Warpgroups' products and tensor copies on drawn data, for test_instructions.py to compare with the card's."""

import ctypes
import itertools
import math

import driver
import numpy as np
from drawing import FORMATS, drawn_floats, random_bits

SHARED_BYTES = 40 << 10
FLOATS = FORMATS | {"e4m3": (4, 3), "e5m2": (5, 2)}
BITS = {"tf32": 32, "f16": 16, "bf16": 16, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "b1": 1, "f32": 32, "s32": 32}


def drawn(seed, type_name, size, is_tame=True):
    """Returns `size` bytes of one type. Of wild ones, one in 32 has any size."""
    if type_name not in FLOATS:
        return random_bits(seed, size // 8).view(np.uint8)
    width = 8 if type_name == "f64" else BITS[type_name] // 8
    bits, choice = random_bits(seed, 2 * size // width).reshape(2, -1)
    values = drawn_floats(bits, choice, *FLOATS[type_name], is_tame | ((choice >> 56) % 32 != 0))
    return values.astype(f"u{width}").view(np.uint8)


def kernel(body):
    """Shared memory starts as the first array, and ends there. The other two are the body's."""

    def each_chunk(label, move):
        return f"""mul.lo.u32 %at, %thread, 16;
{label}: add.u32 %near, %work, %at; cvt.u64.u32 %far, %at; add.u64 %far, %far, %image; {move}
add.u32 %at, %at, 2048; setp.lt.u32 %p, %at, {SHARED_BYTES}; @%p bra {label};"""

    return f""".version 8.7
.target sm_90a
.address_size 64
.visible .entry test(.param .u64 image, .param .u64 first, .param .u64 second) {{
.reg .pred %p; .reg .b32 %thread, %work, %at, %near, %full, %r<140>; .reg .b64 %image, %first, %second, %far, %d<2>;
.shared .align 1024 .b8 work[{SHARED_BYTES}];
.shared .align 8 .b64 full;
ld.param.u64 %image, [image]; ld.param.u64 %first, [first]; ld.param.u64 %second, [second];
mov.u32 %thread, %tid.x; mov.u32 %work, work; mov.u32 %full, full;
{each_chunk("IN", "ld.global.v2.b64 {%d0, %d1}, [%far]; st.shared.v2.b64 [%near], {%d0, %d1};")}
setp.eq.u32 %p, %thread, 0; @%p mbarrier.init.shared.b64 [%full], 1;
fence.proxy.async; bar.sync 0;
{body}
bar.sync 0;
{each_chunk("OUT", "ld.shared.v2.b64 {%d0, %d1}, [%near]; st.global.v2.b64 [%far], {%d0, %d1};")}
ret;
}}"""


def product(types, n, swizzle=1, a="shared", signs="1, 1", transposes="0, 0", adds=1, selector=None, **more):
    sums, left, right = types.split(".")[:3]
    name = f"wgmma.{types} n={n} {swizzle=} {a=} {signs=} {transposes=} {adds=} {selector=} {more}"
    is_tame = not more.get("is_wild")
    count = n // 4 if sums == "f16" else n // 2
    k = 256 // BITS[left] * (1 if selector is None else 2)
    start, first_row = more.get("start", 0), more.get("first_row", 0)

    def descriptor(register, offset):
        fields = swizzle << 62 | first_row << 49 | (1024 >> 4) << 32 | more.get("leading", 2048) >> 4 << 16
        return f"add.u32 %near, %work, {offset + start}; shr.u32 %near, %near, 4; cvt.u64.u32 {register}, %near; or.b64 {register}, {register}, {fields:#x};"

    operands = ["{" + ", ".join(f"%r{at}" for at in range(count)) + "}"]
    operands += ["%d0" if a == "shared" else "{%r128, %r129, %r130, %r131}", "%d1"]
    operands += [] if selector is None else ["%r132", str(selector)]
    operands += ["%p", *([signs] if left in FLOATS else [])]
    operands += [transposes if a == "shared" else transposes[-1]] if BITS[left] == 16 else []
    own = [*range(count), *range(128, 133)]
    body = f"""mad.wide.u32 %first, %thread, 544, %first;
{"".join(f"ld.global.b32 %r{at}, [%first+{4 * at}];" for at in own)}
{descriptor("%d0", 16384)} {descriptor("%d1", 0)} setp.ne.u32 %p, {adds}, 0;
wgmma.fence.sync.aligned;
wgmma.mma_async{"" if selector is None else ".sp"}.sync.aligned.m64n{n}k{k}.{types} {", ".join(operands)};
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
{"".join(f"st.global.b32 [%first+{4 * at}], %r{at};" for at in range(count))}"""

    registers = drawn(name, sums, 128 * 544, is_tame).reshape(128, 544).copy()
    registers[:, 512:528] = drawn(name + "a", left, 128 * 16, is_tame).reshape(128, 16)
    places = np.array([4, 14] * 3 if left == "tf32" else [4, 8, 9, 12, 13, 14], np.uint8)
    nibbles = places[random_bits(name + "e", 128 * 8) % 6].reshape(2, 128, 4)
    registers[:, 528:532] = nibbles[0] << 4 | nibbles[1]
    image = np.concatenate([drawn(name + "b", right, 16384, is_tame), drawn(name + "c", left, 24576, is_tame)])
    results = driver.run(kernel(body), "test", 1, 128, image, registers, np.zeros(1))
    return name, results[1][:, : 4 * count]


def products():
    floats = ["f32.f16.f16", "f16.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "f32.e4m3.e5m2", "f32.e4m3.e4m3"]
    floats += ["f16.e5m2.e4m3"]
    for types in [*floats, "s32.s8.u8", "s32.u8.s8.satfinite", "s32.b1.b1.and.popc"]:
        yield product(types, 24)
        yield product(types, 256, a="registers", signs="-1, 1", is_wild=True)
        yield product(types, 128, swizzle=0, signs="1, -1", adds=0, is_wild=True, leading=128)
        for selector in [] if "b1" in types else range(1 if BITS[types.split(".")[1]] == 8 else 2):
            yield product(types, 64, selector=selector)
            yield product(types, 64, selector=selector, a="registers", is_wild=True)
    for swizzle, transposes in itertools.product(range(4), ["0, 0", "1, 0", "0, 1"]):
        yield product("f32.f16.f16", 72, swizzle, transposes=transposes)
        yield product("f32.bf16.bf16", 32, swizzle, transposes=transposes, selector=0)
    for swizzle, (start, first_row) in itertools.product([1, 2, 3], [(32, 0), (128, 0), (384, 3), (0, 5)]):
        yield product("f32.f16.f16", 16, swizzle, start=start, first_row=first_row)


# The names and bytes of CUtensorMapDataType, in its order.
ELEMENTS = {"u8": 1, "u16": 2, "u32": 4, "s32": 4, "u64": 8, "s64": 8, "f16": 2, "f32": 4, "f64": 8, "bf16": 2}
ELEMENTS |= {"f32.ftz": 4, "tf32": 4, "tf32.ftz": 4}


def encode(element, address, lengths, strides, box, steps=None, swizzle=0, fill=0, corners=None, interleave=0):
    def listed(kind, values):
        return (kind * 5)(*values)

    room = np.zeros(192, np.uint8)
    tensor_map = room[-room.ctypes.data % 64 :][:128]
    wide, word = ctypes.c_uint64, ctypes.c_uint32
    shape = [listed(word, box)] if corners is None else [*(listed(ctypes.c_int, one) for one in corners), *box]
    driver.call(
        "cuTensorMapEncodeTiled" if corners is None else "cuTensorMapEncodeIm2col",
        *(tensor_map.ctypes, list(ELEMENTS).index(element), len(lengths), wide(address)),
        *(listed(wide, lengths), listed(wide, strides), *shape, listed(word, steps or [1] * 5)),
        *(interleave, swizzle, 0, fill),
    )
    return tensor_map


def copy(action, element, lengths, box, at, offsets=None, place=0, edit="", **options):
    """The action is "load", "store" or a reduction. Rows have 16 bytes or more of padding."""
    name = f"tensor.{action}.{element} {lengths} {box} {at} {offsets} {place} {options} {len(edit)}"
    row = lengths[0] * ELEMENTS[element] // 16 * 16 + 32
    *strides, size = (row * math.prod(lengths[1:axis]) for axis in range(1, len(lengths) + 1))
    rows = math.prod(
        -(-length // step) for length, step in zip(box[1:], options.get("steps", [1] * 5)[1:], strict=False)
    )
    count = box[0] * ELEMENTS[element] * (box[1] if "corners" in options else rows)
    tensor = f"[%second, {{{', '.join(map(str, at))}}}]"
    form = f"async.bulk.tensor.{len(lengths)}d"
    if action == "load":
        mode, last = (".im2col", f", {{{', '.join(map(str, offsets))}}}") if offsets else ("", "")
        work = f"""mbarrier.arrive.expect_tx.shared.b64 _, [%full], {count};
cp.{form}.shared::cluster.global{mode}.mbarrier::complete_tx::bytes [%work+{place}], {tensor}, [%full]{last};
mov.u32 %at, 0; WAIT: mbarrier.try_wait.parity.shared.b64 %p, [%full], 0; @%p bra DONE;
add.u32 %at, %at, 1; setp.lt.u32 %p, %at, 1000; @%p bra WAIT; st.shared.u32 [%work+32768], 0;"""
    else:
        mode = ".im2col_no_offs" if "corners" in options else ""
        opcode = (
            f"cp.{form}.global.shared::cta" if action == "store" else f"cp.reduce.{form}.global.shared::cta.{action}"
        )
        work = f"{opcode}{mode}.bulk_group {tensor}, [%work+{place}]; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
    if edit:
        edit += (
            " fence.proxy.tensormap::generic.release.gpu; fence.proxy.tensormap::generic.acquire.gpu [%second], 128;"
        )

    def prepare(arrays, addresses):
        arrays[2][:] = encode(element, addresses[1].value, lengths, strides, box, **options)

    type_name = element.removesuffix(".ftz")
    image, values = drawn(name, type_name, SHARED_BYTES, False), drawn(name + "g", type_name, size, False)
    body = f"@!%p bra DONE; {edit} {work}\nDONE:"
    results = driver.run(kernel(body), "test", 1, 128, image, values, np.zeros(128, np.uint8), prepare=prepare)
    result = results[0 if action == "load" else 1]
    if element == "f64" and action == "add":
        result.view(np.float64)[np.isnan(result.view(np.float64))] = np.nan
    return name, result


def copies():
    for action in ["load", "store"]:
        least = -1 if action == "load" else 0
        yield copy(action, "u8", [100], [128], [16 * least])
        yield copy(action, "u16", [37, 9], [16, 4], [32, 7])
        yield copy(action, "u32", [21, 9, 5], [8, 4, 3], [16, 2 * least, 3])
        yield copy(action, "f64", [5, 4, 3, 6], [4, 2, 2, 3], [2, 1, least, 4])
        yield copy(action, "bf16", [24, 3, 4, 2, 3], [8, 2, 3, 2, 2], [8, 2, 2, 0, 1])
        yield copy(action, "u16", [40, 20, 9], [16, 11, 5], [8, 12, 1], steps=[1, 3, 2])
        for swizzle, width, place in itertools.product([1, 2, 3], [8, 16, 32, 64], [0, 384]):
            if width <= 8 << swizzle:
                yield copy(action, "f16", [72, 30], [width, 19], [16, 14], place=place, swizzle=swizzle)
        for element in ["f32.ftz", "tf32", "tf32.ftz"]:
            yield copy(action, element, [64, 64], [64, 64], [0, 0])
    for element in ["f16", "bf16", "f32", "f64", "tf32"]:
        yield copy("load", element, [19, 5], [16, 4], [8, 3], fill=1)
    reductions = {"add": "u32 s32 u64 f16 bf16 f32 f32.ftz f64", "min": "u32 s32 u64 s64 f16 bf16", "max": "s32 f16"}
    reductions |= {"inc": "u32", "dec": "u32", "and": "u32 u64", "or": "u32", "xor": "u64"}
    for action, elements in reductions.items():
        for element in elements.split():
            yield copy(action, element, [37, 70], [32, 64], [8, 10])

    padded = {"corners": ([-1, -1], [-1, -1])}
    yield copy("load", "f16", [24, 5, 4, 3], [16, 40], [16, -1, -1, 0], [1, 2], swizzle=1, **padded)
    yield copy("load", "f16", [24, 7, 6, 2], [16, 32], [0, 1, 3, 0], [2, 0], steps=[1, 2, 2, 1], **padded)
    yield copy("load", "u32", [8, 9, 4], [8, 30], [0, 3, 1], [1], corners=([-2], [0]))
    yield copy("load", "u32", [4, 3, 4, 3, 2], [4, 64], [0, 1, 0, 1, 0], [1, 0, 1], corners=([0, -1, 0], [-1, 0, 1]))
    yield copy("store", "f16", [24, 5, 4, 3], [16, 40], [8, 2, 1, 1], corners=([0, 0], [0, 0]))

    def replace(field, operands, bits=32):
        return f"tensormap.replace.tile.{field}.global.b1024.b{bits} [%second], {operands};"

    edits = [replace("global_dim", "0, 50"), replace("global_dim", "1, 11"), replace("global_stride", "0, 96", 64)]
    edits += [replace("swizzle_mode", 2), replace("fill_mode", 1), replace("elemtype", 10), replace("rank", 1)]
    edits += [replace("box_dim", "0, 32"), replace("box_dim", "1, 8"), replace("element_stride", "1, 1")]
    edits += [replace("interleave_layout", 0), "add.u64 %first, %first, 64;", replace("global_address", "%first", 64)]
    yield copy("load", "u16", [72, 30], [16, 16], [24, 6], edit=" ".join(edits))


def refusals():
    """Which maps the driver refuses."""
    right = {"element": "f16", "address": 1 << 20, "lengths": [64, 64, 4], "strides": [128, 8192], "box": [32, 8, 1]}
    changes = [{}, {"address": 1 << 20 | 8}, {"address": 0}, {"lengths": [64, 0, 4]}, {"lengths": [2**32, 1, 1]}]
    changes += [{"lengths": [2**32 + 1, 1, 1]}, {"lengths": []}, {"strides": [120, 8192]}, {"strides": [0, 16]}]
    changes += [{"strides": [128, 2**40]}, {"box": [4, 8, 1]}, {"box": [32, 257, 1]}, {"box": [32, 0, 1]}]
    changes += [{"box": [256, 256, 256]}, {"box": [256, 228, 2]}, {"box": [256, 229, 2]}, {"box": [128, 128, 1]}]
    changes += [{"steps": [1, 9, 1]}, {"steps": [0, 1, 1]}, {"steps": [2, 8, 1]}, {"swizzle": 1}, {"swizzle": 2}]
    changes += [{"swizzle": 4}, {"fill": 1}, {"fill": 1, "element": "u16"}, {"fill": 2}, {"interleave": 3}]
    codes = []
    for change in changes:
        try:
            encode(**right | change)
            codes.append(0)
        except driver.DriverError as error:
            codes.append(error.args[0])
    return "cuTensorMapEncodeTiled", np.array(codes)


def results():
    for name, values in itertools.chain(products(), copies(), [refusals()]):
        yield name.replace(" ", "_").replace("'", ""), np.ascontiguousarray(values)
