export module weft.testing:guarded;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

export namespace weft {

template <Element T, std::size_t Rank, MemorySpace InSpace>
class GuardedTensor;

/// What a kernel did to a guarded tensor that it should not have.
class [[nodiscard]] GuardResult {
public:
  Index writes_before = 0; ///< Elements of the red zone below the tensor that were changed.
  Index writes_after = 0;
  Index writes_to_padding = 0;
  Index never_written = 0;
  Index modified_inputs = 0;

  [[nodiscard]] bool passed() const { return report_.empty(); }

  /// Returns a line for each finding, with the tensor's name, the side and the distance or index.
  [[nodiscard]] std::string report() const { return report_; }

private:
  template <Element T, std::size_t Rank, MemorySpace InSpace>
  friend class GuardedTensor;

  std::string report_;
};

/// Until the scope ends, every tensor and buffer from a device's default resource has red zones, checked when it is
/// freed, and starts as NaN. A stray write goes to the misuse handler. Each free then waits for its stream.
class ScopedGuards {
public:
  [[nodiscard]] ScopedGuards();
  ScopedGuards(const ScopedGuards&) = delete;
  ScopedGuards& operator=(const ScopedGuards&) = delete;
  ~ScopedGuards();

private:
  std::vector<ResourceRef<DeviceSpace>> previous_;
};

} // namespace weft

namespace weft {

template <std::size_t Bytes>
struct RawElement {
  std::uint8_t bytes[Bytes];

  friend constexpr bool operator==(const RawElement&, const RawElement&) = default;
};

/// Returns a number from 1 to 31, each in turn.
std::uint8_t next_poison_tag();

/// Floats are poisoned with NaN. Where the type has several, it is a signalling one, which any arithmetic changes, and
/// each tensor and its fresh elements get their own, so that a stray copy between two red zones shows.
template <class T>
constexpr RawElement<sizeof(T)> poison_of(std::uint8_t tag, bool fresh) {
  const int payload = tag << 1 | (fresh && sizeof(T) > 1 ? 1 : 0);
  RawElement<sizeof(T)> poison{};
  if constexpr (!FloatNumber<T> && !ComplexNumber<T>) {
    for (std::uint8_t& byte : poison.bytes)
      byte = 0xa5;
    poison.bytes[0] ^= payload;
  } else if constexpr (sizeof(T) == 1) {
    poison = std::bit_cast<RawElement<1>>(convert<T>(std::numeric_limits<float>::quiet_NaN()));
  } else {
    using Real = detail::RealOf<T>;
    const std::uint64_t bits = ~std::uint64_t{0} << (std::numeric_limits<Real>::digits - 1) | payload;
    for (std::size_t byte = 0; byte < sizeof(T); ++byte)
      poison.bytes[byte] = bits >> byte % sizeof(Real) * 8;
  }
  return poison;
}

/// How many positions have some property, and the first and last of them.
struct Finding {
  Index count = 0;
  Index first = std::numeric_limits<Index>::max();
  Index last = -1;
};

template <class Space>
Finding find_positions(Index begin, Index end, const auto& is_found) {
  const auto executor = detail::default_executor<Space>();
  const Finding none;
  Tensor<Finding, 0, Space> finding{Extent<0>{}};
  copy_tensor(host_view(&none, finding.layout()), finding);
  tensor_foreach(executor, Extent{end - begin}, [begin, is_found, found = finding.data()](const Extent<1>& at) {
    if (const Index position = begin + at[0]; is_found(position)) {
      atomic_add(&found->count, 1);
      detail::atomic_min(&found->first, position);
      detail::atomic_max(&found->last, position);
    }
  });
  return *to_host(finding).data();
}

} // namespace weft

export namespace weft {

/// Settings of a `GuardedTensor`.
struct GuardOptions {
  std::size_t zone_bytes = 1 << 16; ///< Of each red zone. It is rounded up to keep the alignment of 256 bytes.
};

/// A tensor between red zones, with its padding and its fresh elements poisoned. Floats are poisoned with NaN, so a
/// stray read that reaches a result shows there. It is an output until `seal` makes it an input.
template <Element T, std::size_t Rank, MemorySpace InSpace = DeviceSpace>
class GuardedTensor : public detail::TensorOwner<GuardedTensor<T, Rank, InSpace>, T, Rank, InSpace> {
  using Raw = RawElement<sizeof(T)>;

public:
  using Space = InSpace;

  /// Unlike a `Tensor`, it keeps the layout's offset, so that it can be misaligned.
  GuardedTensor(std::string name, const Layout<Rank>& layout, const GuardOptions& options = {},
                std::source_location where = std::source_location::current())
      : name_{std::move(name)}, layout_{layout.shape(), layout.strides()},
        zone_{round_up(checked_cast<Index>(ceil_div(options.zone_bytes, sizeof(T))), 256)},
        begin_{zone_ + std::max<Index>(layout.lowest_offset(), 0)},
        storage_{Extent{checked_add(checked_add(begin_, layout.element_space_size()), zone_)},
                 default_resource<Space>(), where} {
    rearm();
  }

  GuardedTensor(std::string name, const Extent<Rank>& shape, const GuardOptions& options = {},
                std::source_location where = std::source_location::current())
      : GuardedTensor{std::move(name), Layout<Rank>{shape}, options, where} {}

  [[nodiscard]] T* data() { return storage_.data() + origin(); }
  [[nodiscard]] const T* data() const { return storage_.data() + origin(); }
  [[nodiscard]] const Layout<Rank>& layout() const { return layout_; }

  /// See `Buffer::used_on`.
  void used_on(const StreamRef& stream) const { storage_.used_on(stream); }

  /// Makes it an output with everything poisoned, as when it was new. It waits, so any stream may use it next.
  void rearm() {
    sealed_.reset();
    const TensorView<Raw, 1, Space> all{reinterpret_cast<Raw*>(storage_.data()), storage_.layout()};
    fill_tensor(all, poison(false));
    fill_tensor(distinct_elements(all.data()), poison(true));
    detail::wait_for(detail::default_executor<Space>());
  }

  /// Makes it an input: from now on, its elements must keep the bits that they have.
  void seal() {
    sealed_.emplace(layout_.shape());
    copy_tensor(raw_elements(), *sealed_);
    detail::wait_for(detail::default_executor<Space>());
  }

  /// Runs on the current stream, and waits. Elements of an integer type of one or two bytes
  /// are not reported as never written, because any poison is also a likely result.
  GuardResult check_guards() const {
    detail::declare(detail::default_executor<Space>(), storage_);
    GuardResult result;
    check_surroundings(result);
    const auto now = elements(raw_elements());
    const auto describe = [&](const Finding& finding, const char* what) {
      if (finding.count > 0)
        result.report_ += detail::message("{}: {} elements {}, the first at {} and the last at {}\n",
                                          {name_, finding.count, what, NdIter{layout_.shape()}(finding.first),
                                           NdIter{layout_.shape()}(finding.last)});
      return finding.count;
    };
    if (sealed_)
      result.modified_inputs =
          describe(find_positions<Space>(0, layout_.numel(),
                                         [now, before = sealed_->data()](Index at) { return now[at] != before[at]; }),
                   "of this input were modified");
    else if (FloatNumber<T> || sizeof(T) > 2)
      result.never_written = describe(
          find_positions<Space>(0, layout_.numel(), [now, fresh = poison(true)](Index at) { return now[at] == fresh; }),
          "were never written");
    if (result.never_written > 0 && result.never_written == layout_.numel())
      result.report_ +=
          name_ + ": nothing has written to it. Did the kernel run, or is a wait for its stream missing?\n";
    return result;
  }

private:
  [[nodiscard]] Raw poison(bool fresh) const { return poison_of<T>(poison_tag_, fresh); }
  [[nodiscard]] Index origin() const { return begin_ - layout_.lowest_offset(); }
  [[nodiscard]] Layout<Rank> placed() const { return {layout_.shape(), layout_.strides(), origin()}; }
  [[nodiscard]] const Raw* raw() const { return reinterpret_cast<const Raw*>(storage_.data()); }
  [[nodiscard]] TensorView<const Raw, Rank, Space> raw_elements() const { return {raw(), placed()}; }

  /// The elements in some storage, with each repeated axis taken once.
  [[nodiscard]] TensorView<Raw, Rank, Space> distinct_elements(Raw* storage) const {
    Extent<Rank> lengths = layout_.shape();
    for (std::size_t axis = 0; axis < Rank; ++axis)
      lengths[axis] = layout_.strides()[axis] == 0 ? std::min<Index>(lengths[axis], 1) : lengths[axis];
    return {storage, placed().as_strided(lengths, layout_.strides())};
  }

  void check_surroundings(GuardResult& result) const {
    const auto changed = [intact = poison(false)](const Raw* memory, Index begin, Index end) {
      return find_positions<Space>(begin, end, [memory, intact](Index at) { return memory[at] != intact; });
    };
    const Index end = begin_ + layout_.element_space_size();
    const Finding before = changed(raw(), 0, begin_);
    const Finding after = changed(raw(), end, storage_.numel());
    Finding padding;
    if (!is_contiguous(layout_)) {
      // In a copy whose elements are poisoned too, whatever differs is padding.
      Tensor<Raw, 1, Space> copy{storage_.shape()};
      copy_tensor(TensorView<const Raw, 1, Space>{raw(), storage_.layout()}, copy);
      fill_tensor(distinct_elements(copy.data()), poison(false));
      padding = changed(copy.data(), begin_, end);
    }

    if ((result.writes_before = before.count) > 0)
      result.report_ += detail::message("{}: {} stray writes before the start, from {} to {} elements before it\n",
                                        {name_, before.count, begin_ - before.last, begin_ - before.first});
    if ((result.writes_after = after.count) > 0)
      result.report_ += detail::message("{}: {} stray writes after the end, from {} to {} elements past the last one\n",
                                        {name_, after.count, after.first - end + 1, after.last - end + 1});
    if ((result.writes_to_padding = padding.count) > 0) {
      Index distance = 1;
      while (!index_at(placed(), padding.first - distance))
        ++distance;
      result.report_ += detail::message(
          "{}: {} stray writes to padding, the first {} elements past {}\n",
          {name_, padding.count, distance, index_at(placed(), padding.first - distance).value_or(Extent<Rank>{})});
    }
  }

  std::string name_;
  std::uint8_t poison_tag_ = next_poison_tag();
  Layout<Rank> layout_;
  Index zone_;
  Index begin_; ///< Of the element space in the storage.
  Tensor<T, 1, Space> storage_;
  std::optional<Tensor<Raw, Rank, Space>> sealed_;
};

} // namespace weft
