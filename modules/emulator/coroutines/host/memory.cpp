// The vendors' calls for memory.
module;
#include <cstring>
#include <weft/emulator/host.hpp>
module weft.emulator;
import weft.prelude.standard;
import weft.runtime;
import :errors;
import :regions;

namespace weft::emulator {
namespace {

namespace emulation = detail::emulation;

std::shared_ptr<Region> region_at(const void* pointer) { return Regions::instance().now()->find_live(pointer); }

/// Throws unless the rows lie inside one block, if they start in one, and the block is on the side that the call says.
/// Returns whether they are ordinary memory of the host.
bool check_rows(const char* side, const void* first, std::size_t pitch, Rows rows, std::optional<bool> is_on_device) {
  const std::shared_ptr<Region> region = region_at(first);
  check(first != nullptr && pitch >= rows.bytes, "the {} is null, or its rows overlap", side);
  check(region != nullptr || is_on_device != true, "the {} is not device memory, or has been freed", side);
  if (region == nullptr)
    return true;
  check(region->space != SpaceKind::device || is_on_device != false, "the {} is device memory, not the host's", side);
  const std::size_t bytes = (rows.count - 1) * pitch + rows.bytes;
  check(region->holds(reinterpret_cast<std::uintptr_t>(first), bytes), "the {} has fewer than the {} bytes asked for",
        side, bytes);
  return false;
}

/// Queues `write(row, number)` for each row of a destination.
void queue_rows(EmulatedStream* stream, void* destination, Rows rows,
                std::function<void(std::byte*, std::size_t)> write) {
  emulation::enqueue(stream, [=, region = region_at(destination), write = std::move(write)] {
    for (std::size_t number = 0; number < rows.count; ++number) {
      std::byte* const row = static_cast<std::byte*>(destination) + number * rows.destination_pitch;
      write(row, number);
      if (region != nullptr && !region->is_written())
        region->mark_written(reinterpret_cast<std::uintptr_t>(row) - region->begin, rows.bytes);
    }
  });
}

} // namespace

extern "C++" { // as host.hpp declares them

Code allocate(Memory kind, std::size_t bytes, std::size_t element_bytes, std::source_location where, void** pointer) {
  const SpaceKind space = kind == Memory::device   ? SpaceKind::device
                          : kind == Memory::pinned ? SpaceKind::pinned
                                                   : SpaceKind::managed;
  return attempt([&] {
    check(pointer != nullptr, "there is nowhere to put the pointer");
    *pointer = nullptr;
    *pointer = detail::allocate_raw(space, bytes, 256);
    detail::kernel_emulator()->note_label(*pointer, bytes, {.where = where, .element_bytes = element_bytes});
    return success;
  });
}

Code release(bool is_pinned, void* pointer) {
  if (pointer == nullptr)
    return success;
  if (!detail::raw_block_size(pointer) || (kind_of_memory(pointer) == Memory::pinned) != is_pinned)
    return refuse(invalid_value, "the pointer is not from the matching allocation, or has been freed");
  return attempt([&] {
    detail::synchronize_device();
    detail::deallocate_raw(pointer);
    return bring_findings();
  });
}

Code register_host(void* pointer, std::size_t bytes) {
  return attempt([&] { return static_cast<void>(detail::register_raw(pointer, bytes, false)), success; });
}

Code unregister_host(void* pointer) {
  if (kind_of_memory(pointer) != Memory::pinned)
    return refuse(invalid_value, "the memory is not registered");
  detail::unregister_raw(pointer);
  return success;
}

Memory kind_of_memory(const void* pointer) {
  const std::shared_ptr<Region> region = region_at(pointer);
  return region == nullptr                    ? Memory::host
         : region->space == SpaceKind::device ? Memory::device
         : region->space == SpaceKind::pinned ? Memory::pinned
                                              : Memory::managed;
}

Code copy(EmulatedStream* stream, const void* source, void* destination, Rows rows, Transfer transfer, bool waits) {
  return attempt_on(stream, [&] {
    if (rows.bytes == 0 || rows.count == 0)
      return success;
    const auto is_on_device = [&](Transfer one_way) {
      return transfer == Transfer::any ? std::nullopt
                                       : std::optional{transfer == one_way || transfer == Transfer::device_to_device};
    };
    const bool is_from_ordinary =
        check_rows("source", source, rows.source_pitch, rows, is_on_device(Transfer::device_to_host));
    const bool is_to_ordinary =
        check_rows("destination", destination, rows.destination_pitch, rows, is_on_device(Transfer::host_to_device));
    // The caller may use ordinary memory as soon as the call returns.
    const bool is_waited_for = waits || is_to_ordinary;
    const auto* from = static_cast<const std::byte*>(source);
    const auto staged = std::make_shared<std::vector<std::byte>>();
    if (is_from_ordinary && !is_waited_for) {
      staged->assign(from, from + (rows.count - 1) * rows.source_pitch + rows.bytes);
      from = staged->data();
    }
    queue_rows(stream, destination, rows, [from, rows, staged](std::byte* row, std::size_t number) {
      std::memmove(row, from + number * rows.source_pitch, rows.bytes);
    });
    return is_waited_for ? synchronize(stream) : success;
  });
}

Code fill(EmulatedStream* stream, void* destination, Rows rows, int value) {
  return attempt_on(stream, [&] {
    if (rows.bytes == 0 || rows.count == 0)
      return success;
    check_rows("destination", destination, rows.destination_pitch, rows, true);
    queue_rows(stream, destination, rows, [=](std::byte* row, std::size_t) { std::memset(row, value, rows.bytes); });
    // The host may read managed memory right after a plain fill.
    return stream == nullptr && kind_of_memory(destination) != Memory::device ? synchronize(stream) : success;
  });
}

Code find_symbol(const void* symbol, std::size_t* bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(symbol);
  if (const std::shared_ptr<Region> region = region_at(symbol); region != nullptr && region->begin == address) {
    *bytes = region->bytes;
    return success;
  }
  if (*bytes == 0)
    return refuse(invalid_symbol, "no kernel uses a variable at that address");
  const auto region = std::make_shared<Region>(address, *bytes, SpaceKind::device);
  region->name = "a __device__ variable";
  region->mark_written();
  Regions::instance().change([&](RegionMap& map) { map.add(region); });
  return success;
}
}

} // namespace weft::emulator
