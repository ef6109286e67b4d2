#include "host/copies.hpp"

#include <algorithm>
#include <cstring>
#include <format>

namespace weft::machine {
namespace {

/// An undefined stretch of less than this may be a structure's padding, if it is shorter than a word, or it recurs, or
/// the copy is small enough to be one structure.
constexpr std::size_t widest_padding = 16, largest_lone_structure = 64;

bool is_empty(const cudaExtent& extent) { return extent.width == 0 || extent.height == 0 || extent.depth == 0; }

/// Returns the allocation, or null for pageable memory.
Allocation* check_side(Runtime& runtime, const Strided& side, const cudaExtent& extent, bool must_be_known) {
  require(extent.height == 1 || extent.width <= side.pitch, cudaErrorInvalidPitchValue);
  const auto span = static_cast<unsigned __int128>(extent.depth - 1) * side.slice_pitch +
                    static_cast<unsigned __int128>(extent.height - 1) * side.pitch + extent.width;
  Allocation* const allocation = runtime.memory.find(side.address);
  require(span < shared_window && side.address != 0);
  if (allocation != nullptr && !allocation->contains(side.address, span))
    throw ApiError{cudaErrorInvalidValue,
                   std::format("it starts at {}, and fewer than the {} bytes follow",
                               allocation->describe(side.address), static_cast<std::uint64_t>(span))};
  require(allocation != nullptr || !runtime.memory.is_reserved(side.address), cudaErrorInvalidValue,
          "the memory has been freed, or lies between allocations");
  require(allocation != nullptr || !must_be_known, cudaErrorInvalidValue, "the device's side is not device memory");
  return allocation;
}

template <class Visit>
void for_each_row(const cudaExtent& extent, Visit visit) {
  for (std::uint64_t slice = 0; slice < extent.depth; ++slice)
    for (std::uint64_t row = 0; row < extent.height; ++row)
      visit([=](const Strided& side) { return side.address + slice * side.slice_pitch + row * side.pitch; });
}

/// Returns where undefined bytes start that are no padding.
std::optional<std::size_t> first_unwritten(std::span<const std::byte> bits) {
  std::vector<std::size_t> short_stretches;
  for (std::size_t first = 0, end = 0; first < bits.size(); first = std::max(end, first + 1)) {
    for (end = first; end < bits.size() && bits[end] == std::byte{0xff};)
      ++end;
    if (end - first >= widest_padding)
      return first;
    if (end - first >= 4)
      short_stretches.push_back(first);
  }
  const bool is_one_structure =
      bits.size() <= largest_lone_structure && std::ranges::count(bits, std::byte{0xff}) < std::ssize(bits);
  return short_stretches.size() == 1 && !is_one_structure ? std::optional{short_stretches[0]} : std::nullopt;
}

class Copier {
public:
  Copier(Runtime& runtime, const Copy& copy, const std::string& name)
      : runtime_{runtime}, copy_{copy}, name_{name}, to_{runtime.memory.find(copy.to.address)},
        from_{runtime.memory.find(copy.from.address)} {}

  void run(std::vector<Touch>& touches) {
    if (reports_freed(runtime_, copy_.to.address, name_) || reports_freed(runtime_, copy_.from.address, name_))
      return;
    for_each_row(copy_.extent,
                 [&](auto address_in) { copy_row(address_in(copy_.to), address_in(copy_.from), touches); });
  }

private:
  static std::byte* data_at(const Allocation* allocation, std::uint64_t address) {
    return allocation != nullptr ? allocation->data + (address - allocation->address)
                                 : static_cast<std::byte*>(pointer_to(address));
  }

  void copy_row(std::uint64_t to, std::uint64_t from, std::vector<Touch>& touches) {
    const std::size_t bytes = copy_.extent.width;
    std::vector<std::byte> undefined;
    if (from_ != nullptr && from_->read_undefined(from - from_->address, bytes, nullptr)) {
      undefined.resize(bytes);
      from_->read_undefined(from - from_->address, bytes, undefined.data());
    }
    std::memmove(data_at(to_, to), data_at(from_, from), bytes);
    if (from_ != nullptr)
      touches.push_back({from, bytes, false});
    if (to_ != nullptr) {
      touches.push_back({to, bytes, true});
      to_->define(to - to_->address, bytes);
    }
    if (undefined.empty())
      return;
    if (to_ != nullptr && to_->kind < MemoryKind::pinned)
      to_->write_undefined(to - to_->address, undefined);
    else
      deliver_undefined(data_at(to_, to), from, undefined);
  }

  /// Nothing follows a value on the host, so the copy is its use. What is let through is at least no plausible number.
  void deliver_undefined(std::byte* to, std::uint64_t from, std::span<const std::byte> undefined) {
    for (std::size_t at = 0; at < undefined.size(); ++at)
      to[at] |= undefined[at];
    const std::optional<std::size_t> first = first_unwritten(undefined);
    if (!first || !runtime_.settings.checks.uninitialised || from_->kind >= MemoryKind::pinned)
      return;
    tell(
        "uninitialised read", 0, 0,
        [&] {
          return std::format(": {}\n  nothing has written it, and {} copies it to the host",
                             from_->describe(from + *first), name_);
        },
        std::format("{} {}", name_, from_->bytes));
  }

  Runtime& runtime_;
  const Copy& copy_;
  const std::string& name_;
  Allocation *to_, *from_;
};

Strided side_of(Runtime& runtime, cudaArray_t handle, const cudaPitchedPtr& pointer, const cudaPos& position) {
  require((handle == nullptr) != (pointer.ptr == nullptr));
  Strided side{address_of(pointer.ptr) + position.x, pointer.pitch, pointer.pitch * pointer.ysize};
  if (handle != nullptr) {
    const Array& array = runtime.arrays.at(handle);
    side = {array.address + position.x * array.element_bytes(), array.pitch(),
            array.pitch() * std::max<std::size_t>(array.extent.height, 1)};
  }
  side.address += position.y * side.pitch + position.z * side.slice_pitch;
  return side;
}

} // namespace

bool reports_freed(Runtime& runtime, std::uint64_t address, const std::string& name) {
  if (runtime.memory.find(address) != nullptr || !runtime.memory.is_reserved(address))
    return false;
  tell("use after free", 0, 0, [&] { return std::format("\n  {} runs after its memory is freed", name); }, name);
  return true;
}

Copy copy_of(Runtime& runtime, const cudaMemcpy3DParms& parameters) {
  Copy copy{side_of(runtime, parameters.dstArray, parameters.dstPtr, parameters.dstPos),
            side_of(runtime, parameters.srcArray, parameters.srcPtr, parameters.srcPos), parameters.extent,
            parameters.kind};
  if (parameters.dstArray != nullptr || parameters.srcArray != nullptr)
    copy.extent.width *=
        runtime.arrays.at(parameters.dstArray != nullptr ? parameters.dstArray : parameters.srcArray).element_bytes();
  return copy;
}

Task copy_task(Runtime& runtime, const Copy& copy, const std::string& name) {
  require(static_cast<unsigned>(copy.kind) <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  if (is_empty(copy.extent))
    return {name};
  check_side(runtime, copy.to, copy.extent,
             copy.kind == cudaMemcpyHostToDevice || copy.kind == cudaMemcpyDeviceToDevice);
  check_side(runtime, copy.from, copy.extent,
             copy.kind == cudaMemcpyDeviceToHost || copy.kind == cudaMemcpyDeviceToDevice);
  return {name, [&runtime, copy, name](std::vector<Touch>& touches) { Copier{runtime, copy, name}.run(touches); }};
}

Task fill_task(Runtime& runtime, const Strided& to, const cudaExtent& extent, std::uint32_t value,
               std::uint32_t element_bytes, const std::string& name) {
  if (is_empty(extent))
    return {name};
  require(std::has_single_bit(element_bytes) && element_bytes <= 4 && to.address % element_bytes == 0);
  check_side(runtime, to, extent, true);
  return {name, [=, &runtime](std::vector<Touch>& touches) {
            Allocation* const allocation = runtime.memory.find(to.address);
            if (reports_freed(runtime, to.address, name) || allocation == nullptr)
              return;
            for_each_row(extent, [&](auto address_in) {
              const std::uint64_t offset = address_in(to) - allocation->address;
              if (element_bytes == 1)
                std::memset(allocation->data + offset, static_cast<int>(value), extent.width);
              for (std::size_t at = 0; element_bytes > 1 && at < extent.width; at += element_bytes)
                std::memcpy(allocation->data + offset + at, &value, element_bytes);
              allocation->define(offset, extent.width);
              touches.push_back({address_in(to), extent.width, true});
            });
          }};
}

void submit_copy(Runtime& runtime, cudaStream_t handle, const Copy& copy, const std::string& name) {
  Stream& stream = runtime.stream(handle);
  const bool is_asynchronous = name.ends_with("Async");
  Task task = copy_task(runtime, copy, name);
  if (is_empty(copy.extent))
    return;
  const Allocation* const to = runtime.memory.find(copy.to.address);
  const Allocation* const from = runtime.memory.find(copy.from.address);
  const auto is_on_host = [](const Allocation* side) { return side == nullptr || side->is_host_visible(); };
  if (from == nullptr && !is_on_host(to) && !stream.captured) {
    // The call returns when pageable memory has been staged, and the rest of the copy may come later.
    if (!is_asynchronous)
      runtime.synchronize(stream);
    if (!runtime.queue.is_idle()) {
      const auto staged = std::make_shared<std::vector<std::byte>>();
      for_each_row(copy.extent, [&](auto address_in) {
        const auto* const row = static_cast<const std::byte*>(pointer_to(address_in(copy.from)));
        staged->insert(staged->end(), row, row + copy.extent.width);
      });
      const Strided dense{address_of(staged->data()), copy.extent.width, copy.extent.width * copy.extent.height};
      task.run = [staged, run = copy_task(runtime, {copy.to, dense, copy.extent}, name).run](
                     std::vector<Touch>& touches) { run(touches); };
    }
    return runtime.streams.submit(stream, std::move(task));
  }
  runtime.streams.submit(stream, std::move(task));
  if (is_asynchronous ? (to == nullptr || from == nullptr) && !stream.captured : is_on_host(to) || is_on_host(from))
    runtime.synchronize(stream);
}

} // namespace weft::machine
