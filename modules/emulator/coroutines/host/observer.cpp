// Connects the emulator to weft's runtime, once a source with kernels has registered itself.
module;
#include <cstdio>
#include <cstdlib>
#include <weft/emulator/host.hpp>
module weft.emulator;
import weft.prelude.ranges;
import weft.prelude.standard;
import weft.runtime;
import :errors;
import :kernels;
import :quarantine;
import :regions;

namespace weft::emulator {
namespace {

std::uintptr_t number_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// Calls `visit(region)` for each aligned word of the object that points into one, or to its end.
void each_region_in(const RegionMap& map, const void* object, std::size_t bytes, const auto& visit) {
  for (std::size_t offset = 0; offset + sizeof(void*) <= bytes; offset += sizeof(void*)) {
    const void* pointer = nullptr;
    __builtin_memcpy(static_cast<void*>(&pointer), static_cast<const std::byte*>(object) + offset, sizeof pointer);
    if (const std::shared_ptr<Region> region = map.find_live(pointer))
      visit(region);
  }
}

class Observer final : public detail::KernelEmulator {
public:
  void note_allocation(const void* block, std::size_t bytes, SpaceKind space) noexcept override {
    Regions::instance().change(
        [&](RegionMap& map) { map.add(std::make_shared<Region>(number_of(block), bytes, space)); });
  }

  void note_free(const void* block, std::size_t bytes) noexcept override {
    Regions::instance().change([&](RegionMap& map) { map.mark_freed(number_of(block), number_of(block) + bytes); });
  }

  void quarantine(std::shared_ptr<void> block, std::size_t bytes) noexcept override {
    Quarantine::instance().add(std::move(block), bytes);
  }

  void note_reservation(const void* block, std::size_t bytes) noexcept override {
    Regions::instance().change([&](RegionMap& map) { map.remove(number_of(block), number_of(block) + bytes); });
  }

  void note_label(const void* block, std::size_t bytes, const detail::MemoryLabel& label) noexcept override {
    const std::shared_ptr<Region> region = Regions::instance().now()->find_live(block);
    if (region == nullptr || region->begin != number_of(block) || region->bytes != bytes)
      return;
    region->name = label.name;
    region->where = label.where ? label.where : region->where;
    region->element_bytes = label.element_bytes > 0 ? label.element_bytes : region->element_bytes;
    region->shape.assign(label.shape.begin(), label.shape.end());
    region->strides.assign(label.strides.begin(), label.strides.end());
  }

  void note_write(EmulatedStream* stream, const void* first, std::size_t bytes) override {
    const std::shared_ptr<Region> region = Regions::instance().now()->find_live(first);
    if (region == nullptr || region->is_written())
      return;
    const std::size_t offset = number_of(first) - region->begin;
    detail::emulation::enqueue(stream, [=] { region->mark_written(offset, std::min(bytes, region->bytes - offset)); });
  }

  /// A small region may be a table of pointers, as that of a batched product is.
  void note_pointers(EmulatedStream* stream, const void* object, std::size_t bytes) override {
    constexpr std::size_t most_table_bytes = 1 << 16;
    const std::shared_ptr<const RegionMap> map = Regions::instance().now();
    std::set<std::shared_ptr<Region>> regions;
    each_region_in(*map, object, bytes, [&](const auto& region) { regions.insert(region); });
    if (!regions.empty())
      detail::emulation::enqueue(stream, [map, regions] {
        for (const std::shared_ptr<Region>& region : regions) {
          if (region->bytes <= most_table_bytes && region->element_bytes % sizeof(void*) == 0 && region->is_written())
            each_region_in(*map, reinterpret_cast<const void*>(region->begin), region->bytes,
                           [](const auto& target) { target->mark_written(); });
          region->mark_written();
        }
      });
  }

  Status take_findings(int device) override {
    std::string text = PendingFindings::instance().take(device);
    return text.empty() ? Status{} : Status{ErrorCode::kernel_fault, std::move(text)};
  }

  /// Programs expect to run out of memory, and recover from it.
  Status take_last_error(std::string_view operation) override {
    const Code code = peek_at_last_error();
    const Status status = describe_error(code, operation);
    return code == success || code == out_of_memory ? Status{} : status;
  }

  Status describe_error(int code, std::string_view operation) override {
#define WEFT_TEXT(cuda, hip, number, text) {number, "hip" #hip " (" text ")"},
    static constexpr std::pair<int, const char*> texts[] = {WEFT_EMULATOR_ERRORS(WEFT_TEXT)};
#undef WEFT_TEXT
    const auto* const found = ranges::find(texts, code, &std::pair<int, const char*>::first);
    LastError& last = LastError::of_this_thread();
    last.code = success;
    return {code == launch_failure  ? ErrorCode::kernel_fault
            : code == out_of_memory ? ErrorCode::out_of_memory
                                    : ErrorCode::runtime,
            found == std::data(texts) + std::size(texts)
                ? detail::message("{}: error code {}", {operation, code})
                : detail::message("{}: {}: {}", {operation, found->second, last.reason})};
  }
};

/// No finding is lost with its program.
void fail_for_findings() {
  PendingFindings& pending = PendingFindings::instance();
  std::string text;
  for (int device = 0; device < device_count(); ++device) {
    if (pending.running_launches > 0)
      static_cast<void>(try_call([&] {
        detail::emulation::set_device(device);
        detail::synchronize_device();
      }));
    text += pending.take(device);
  }
  if (text.empty() && !(is_stand_alone() && (pending.were_any || pending.has_unread_refusal)))
    return;
  print_findings(text);
  static_cast<void>(std::fflush(nullptr));
  std::_Exit(1);
}

} // namespace

extern "C" void weft_emulator_register(const Source* source) {
  if (detail::installed_emulator == nullptr) {
    detail::installed_emulator = new Observer;
    check(std::atexit(fail_for_findings) == 0, "cannot watch for the end of the program");
  }
  Regions::instance().change([&](RegionMap& map) {
    for (const Variable& variable : source->variables)
      map.add(std::make_shared<Region>(variable, variable.address, variable.bytes));
  });
  for (const Kernel* const kernel : source->kernels)
    Kernels::instance().add(*kernel);
}

} // namespace weft::emulator
