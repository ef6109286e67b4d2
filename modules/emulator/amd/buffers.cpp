#include "amd/buffers.hpp"

#include <algorithm>
#include <array>

namespace weft::machine {

using ir::Value;
using Words = std::vector<std::string>;

// What a card does with a word that has only some bytes in range is not known.
const std::string_view Buffer::helpers = R"(
define internal i32 @amd.buffer_piece(i64 %address, i64 %room, i32 %bytes, i1 %stores, i32 %value) noinline {
entry:
  %size = zext i32 %bytes to i64
  %is_inside = icmp sgt i64 %room, 0
  %is_short = icmp slt i64 %room, %size
  %is_cut = and i1 %is_inside, %is_short
  call void asm sideeffect "@$0 amd.buffer_access_across_its_end;", "b"(i1 %is_cut)
  br i1 %is_inside, label %each, label %end
each:
  %at = phi i32 [0, %entry], [%next, %again]
  %word = phi i32 [0, %entry], [%more, %again]
  %first = inttoptr i64 %address to ptr addrspace(1)
  %place = getelementptr i8, ptr addrspace(1) %first, i32 %at
  %shift = shl i32 %at, 3
  br i1 %stores, label %write, label %read
write:
  %shifted = lshr i32 %value, %shift
  %given = trunc i32 %shifted to i8
  store i8 %given, ptr addrspace(1) %place
  br label %again
read:
  %taken = load i8, ptr addrspace(1) %place
  br label %again
again:
  %byte = phi i8 [0, %write], [%taken, %read]
  %low = zext i8 %byte to i32
  %part = shl i32 %low, %shift
  %more = or i32 %word, %part
  %next = add i32 %at, 1
  %is_last = icmp eq i32 %next, %bytes
  br i1 %is_last, label %end, label %each
end:
  %result = phi i32 [0, %entry], [%more, %again]
  ret i32 %result
}
)";

int words_of(int bytes) { return (bytes + 3) / 4; }

std::string ptx_type(int bytes) {
  return bytes > 4 ? std::format("v{}.b32", bytes / 4) : std::format("u{}", 8 * bytes);
}

Buffer::Buffer(ir::Body& body, const Value& resource, const std::string& offset, const std::string& scalar_offset,
               std::string guard)
    : body_{body}, guard_{std::move(guard)} {
  const Words words = body.to_words(resource);
  const auto wide = [&](const std::string& word) { return body.compute("zext i32 {} to i64", word); };
  const std::string high = body.compute("shl i64 {}, 32", wide(body.compute("and i32 {}, 65535", words[1])));
  const std::string base = body.compute("or i64 {}, {}", high, wide(words[0]));
  address_ = body.compute("add i64 {}, {}", body.compute("add i64 {}, {}", base, wide(scalar_offset)), wide(offset));
  room_ =
      body.compute("select i1 {}, i64 {}, i64 0", guard_, body.compute("sub i64 {}, {}", wide(words[2]), wide(offset)));
}

std::string Buffer::has_room_for(int bytes) { return body_.compute("icmp sge i64 {}, {}", room_, bytes); }

template <class Whole, class Piece>
Words Buffer::access(int bytes, Whole whole, Piece piece) {
  const std::string is_aligned =
      body_.compute("icmp eq i64 {}, 0", body_.compute("and i64 {}, {}", address_, bytes - 1));
  const std::string is_whole =
      std::has_single_bit<unsigned>(bytes) ? body_.compute("and i1 {}, {}", is_aligned, has_room_for(bytes)) : "false";
  const Words usual = is_whole != "false" ? whole(Value{"i1", is_whole}) : Words(words_of(bytes), "0");
  const std::string is_odd = body_.compute("select i1 {}, i1 false, i1 {}", is_whole, has_room_for(1));
  Words pieces;
  const auto [before, within] = body_.only_if(is_odd, [&] {
    for (int first = 0; first < bytes; first += 4)
      pieces.push_back(body_.compute(
          "call i32 @amd.buffer_piece(i64 {}, i64 {}, i32 {}, {})", body_.compute("add i64 {}, {}", address_, first),
          body_.compute("sub i64 {}, {}", room_, first), std::min(bytes, 4), piece(first / 4)));
  });
  Words results;
  for (std::size_t word = 0; word < usual.size(); ++word)
    results.push_back(body_.compute("phi i32 [{}, {}], [{}, {}]", usual[word], before, pieces[word], within));
  return results;
}

Words Buffer::load(int bytes) {
  const int count = words_of(bytes);
  const auto whole = [&](const Value& guard) {
    std::string zeros;
    for (int index = 0; index < count; ++index)
      zeros += std::format("mov.b32 ${}, 0; ", index);
    return body_.assemble(std::format("{}@${} ld.global.{} {{{}}}, [${}];", zeros, count, ptx_type(bytes),
                                      ir::placeholders(0, count), count + 1),
                          count, {{'b', guard}, {'l', {"i64", address_}}});
  };
  return access(bytes, whole, [](int) { return "i1 false, i32 0"; });
}

void Buffer::store(const Words& words, int bytes) {
  const auto whole = [&](const Value& guard) {
    std::vector<std::pair<char, Value>> inputs{{'b', guard}, {'l', {"i64", address_}}};
    for (int word = 0; word < words_of(bytes); ++word)
      inputs.emplace_back('r', Value{"i32", words.at(word)});
    return body_.assemble(
        std::format("@$0 st.global.{} [$1], {{{}}};", ptx_type(bytes), ir::placeholders(2, words_of(bytes))), 0,
        inputs);
  };
  access(bytes, whole, [&](int word) { return "i1 true, i32 " + words.at(word); });
}

std::optional<Value> Buffer::update(std::string_view operation, std::span<const Value> operands) {
  constexpr std::pair<std::string_view, std::string_view> all[] = {
      {"add", "add"},   {"sub", "sub"},  {"and", "and"},       {"or", "or"},        {"xor", "xor"},   {"umin", "umin"},
      {"umax", "umax"}, {"smin", "min"}, {"smax", "max"},      {"fadd", "fadd"},    {"fmin", "fmin"}, {"fmax", "fmax"},
      {"swap", "xchg"}, {"cmpswap", ""}, {"inc", "uinc_wrap"}, {"dec", "udec_wrap"}};
  const auto* const known = std::ranges::find(all, operation, &std::pair<std::string_view, std::string_view>::first);
  if (known == std::end(all))
    return std::nullopt;
  const auto& [type, value] = operands[0];
  const std::string pointer = body_.compute("inttoptr i64 {} to ptr addrspace(1)", address_);
  std::string old;
  const auto [before, within] = body_.only_if(has_room_for(ir::bits_in(type) / 8), [&] {
    old = operation == "cmpswap"
              ? body_.compute("extractvalue {{{}, i1}} {}, 0", type,
                              body_.compute("cmpxchg ptr addrspace(1) {0}, {1} {2}, {1} {3} monotonic monotonic",
                                            pointer, type, operands[1].name, value))
              : body_.compute("atomicrmw {} ptr addrspace(1) {}, {} {} monotonic", known->second, pointer, type, value);
  });
  return Value{type, body_.compute("phi {} [zeroinitializer, {}], [{}, {}]", type, before, old, within)};
}

void Buffer::load_to_lds(const std::string& lds_address) {
  machine::load_to_lds(body_, lds_address, address_, has_room_for(4), guard_);
}

void load_to_lds(ir::Body& body, const std::string& lds_address, const std::string& address, const std::string& reads,
                 const std::string& guard) {
  body.assemble("{ .reg .b32 place, bytes; amd.mbcnt_lo {place}, {-1, 0}; amd.mbcnt_hi {place}, {-1, place}; "
                "amd.readfirstlane {bytes}, {$0}; mad.lo.u32 place, place, 4, bytes; selp.b32 bytes, 4, 0, $2; "
                "@$3 cp.async.ca.shared.global [place], [$1], 4, bytes; }",
                0, {{'r', {"i32", lds_address}}, {'l', {"i64", address}}, {'b', {"i1", reads}}, {'b', {"i1", guard}}});
}

} // namespace weft::machine
