module weft.guards;
import weft.prelude.ranges;
import weft.prelude.standard;

namespace weft {
namespace {

/// Puts a red zone on each side of every block, and fills the block with a byte that makes any wider float NaN.
class GuardResource {
public:
  using Space = DeviceSpace;

  explicit GuardResource(ResourceRef<DeviceSpace> upstream) : upstream_{upstream} {}

  void* allocate(std::size_t bytes, std::size_t alignment,
                 std::source_location where = std::source_location::current()) {
    return allocate({bytes, alignment, nullptr, where});
  }

  friend void* allocate_whole_request(GuardResource& resource, const detail::Request& request) {
    return resource.allocate(request);
  }

  void* allocate(const detail::Request& request) {
    const auto& [bytes, alignment, stream, where, is_for_doubles] = request;
    detail::check_request("guarded allocation", bytes, alignment);
    if (bytes == 0)
      return nullptr;
    const std::size_t zone = zone_for(bytes, alignment);
    auto* const base = static_cast<std::uint8_t*>(upstream_.allocate(bytes + 2 * zone, alignment, where));
    // On a stream of its own, so that the block is ready for any stream and the caller's is not held up.
    const detail::KeepCallbacks no_destructors;
    const std::scoped_lock lock{mutex_};
    const ScopedStream scope{own_stream_};
    const Origin origin{bytes, where, next_poison_tag(), is_for_doubles};
    const auto pattern = zone_pattern(origin.tag, origin.is_for_doubles, zone);
    copy(pattern, Span{base, zone});
    copy(pattern, Span{base + zone + bytes, zone});
    fill_bytes(Span{base + zone, bytes}, 0xff);
    if (auto* const emulator = detail::kernel_emulator()) {
      emulator->note_reservation(base, bytes + 2 * zone);
      emulator->note_allocation(base + zone, bytes, detail::SpaceKind::device);
    }
    origins_.insert_or_assign(base + zone, origin);
    return base + zone;
  }

  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment) noexcept {
    if (pointer == nullptr)
      return;
    const detail::KeepCallbacks no_destructors;
    const std::scoped_lock lock{mutex_};
    const auto origin = origins_.find(pointer);
    if (origin == origins_.end() || origin->second.bytes != bytes)
      return detail::report_misuse(detail::message("guards: no live block of {} bytes starts at {}", {bytes, pointer}));
    const std::size_t zone = zone_for(bytes, alignment);
    auto* const block = static_cast<std::uint8_t*>(pointer);
    static_cast<void>(try_call([&] { // after a kernel fault there is nothing to read
      inspect(Span{block - zone, zone}, true, origin->second);
      inspect(Span{block + bytes, zone}, false, origin->second);
    }));
    origins_.erase(origin);
    upstream_.deallocate(block - zone, bytes + 2 * zone, alignment);
  }

private:
  struct Origin {
    std::size_t bytes;
    std::source_location where;
    std::uint8_t tag;
    bool is_for_doubles;
  };

  /// A row is no longer than its block, and the longest rows, those of logits, take about 1 MiB.
  static std::size_t zone_for(std::size_t bytes, std::size_t alignment) {
    return round_up(std::clamp<std::size_t>(bytes, 4096, std::size_t{2} << 20), alignment);
  }

  void inspect(Span<std::uint8_t> zone, bool before, const Origin& origin) {
    std::vector<std::uint8_t> bytes(zone.size());
    const ScopedStream scope{own_stream_};
    copy(zone, bytes);
    const auto intact = zone_pattern(origin.tag, origin.is_for_doubles, zone.size());
    for (const auto [byte, pattern] : ranges::views::zip(bytes, intact))
      byte ^= pattern;
    if (before)
      ranges::reverse(bytes);
    const auto nearest = ranges::find_if(bytes, [](std::uint8_t change) { return change != 0; });
    if (nearest != bytes.end())
      detail::report_misuse(detail::message("guards: a stray write {} bytes {} of the {} bytes allocated at {}:{}",
                                            {nearest - bytes.begin() + 1, before ? "before the start" : "after the end",
                                             origin.bytes, origin.where.file_name(), origin.where.line()}));
  }

  ResourceRef<DeviceSpace> upstream_;
  Stream own_stream_;
  std::mutex mutex_;
  std::unordered_map<void*, Origin> origins_;
};

} // namespace

ScopedGuards::ScopedGuards() {
  static auto* const resources = new std::deque<GuardResource>; // a guarded block may outlive the scope
  static auto* const mutex = new std::mutex;
  const std::scoped_lock lock{*mutex};
  for (const int device : ranges::views::indices(device_count())) {
    const ScopedDevice scope{device};
    previous_.push_back(set_default_resource<DeviceSpace>(resources->emplace_back(default_resource())));
  }
  ++open_guard_scopes;
}

ScopedGuards::~ScopedGuards() {
  --open_guard_scopes;
  for (const auto [device, resource] : ranges::views::enumerate(previous_))
    static_cast<void>(try_call([&] {
      const ScopedDevice scope{static_cast<int>(device)};
      set_default_resource<DeviceSpace>(resource);
    }));
}

} // namespace weft
