// Helpers that several of weft's own test folders share.
export module tests.support;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;

namespace {

// Wherever weft has both, its own tests run the GPU's kernels on the emulation too. The Cpu has tests of its own.
const bool asked_for_gpu_kernels = [] {
  weft::EmulationOptions options = weft::emulation_options();
  options.gpu_kernels = true;
  weft::set_emulation_options(options);
  return true;
}();

} // namespace

export namespace tests {

class Random {
public:
  explicit Random(std::uint64_t seed) : engine_{seed} {}

  /// Both ends are included.
  weft::Index between(weft::Index least, weft::Index most) {
    return least + static_cast<weft::Index>(engine_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(weft::Index count) { return between(1, count) == 1; }
  std::uint64_t bits() { return engine_(); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  template <std::size_t Rank>
  weft::Extent<Rank> permutation() {
    weft::Extent<Rank> order;
    for (weft::Index axis = 0; axis < weft::Index{Rank}; ++axis) {
      order[axis] = axis;
      std::swap(order[axis], order[between(0, axis)]);
    }
    return order;
  }

  /// A shape of at most `most` elements, with short, odd and round lengths.
  template <std::size_t Rank>
  weft::Extent<Rank> shape(weft::Index most) {
    weft::Extent<Rank> lengths;
    for (const weft::Index axis : permutation<Rank>()) {
      const auto wanted = pick<weft::Index>({1, between(2, 5), between(2, 40), 16 * between(1, 6), between(1, 300)});
      lengths[axis] = std::min(wanted, most);
      most /= lengths[axis];
    }
    return lengths;
  }

  /// An injective layout in any axis order, perhaps padded, strided, reversed and offset. Its offsets are not negative.
  template <std::size_t Rank>
  weft::Layout<Rank> layout(const weft::Extent<Rank>& shape) {
    const bool plain = one_in(2);
    weft::Strides<Rank> strides;
    weft::Index stride = !plain && one_in(6) ? 2 : 1;
    for (const weft::Index axis : permutation<Rank>()) {
      strides[axis] = !plain && one_in(5) ? -stride : stride;
      stride = stride * std::max<weft::Index>(shape[axis], 1) + (!plain && one_in(4) ? between(1, 5) : 0);
    }
    return {shape, strides, (plain ? 0 : between(0, 5)) - weft::Layout{shape, strides}.lowest_offset()};
  }

  /// Any small layout at all: it may be empty, repeat elements and interleave its axes.
  template <std::size_t Rank>
  weft::Layout<Rank> wild_layout() {
    weft::Extent<Rank> lengths;
    for (weft::Index& length : lengths)
      length = one_in(25) ? 0 : between(1, 5);
    if (one_in(2))
      return layout(lengths);
    weft::Strides<Rank> strides;
    for (weft::Index& stride : strides)
      stride = one_in(12) ? 0 : between(-20, 20);
    return {lengths, strides, between(-5, 5)};
  }

private:
  std::mt19937_64 engine_;
};

/// The elements that memory must have to hold a layout whose offsets are not negative, and a few to catch overruns.
template <std::size_t Rank>
std::size_t storage_for(const weft::Layout<Rank>& layout) {
  return static_cast<std::size_t>(layout.lowest_offset() + layout.element_space_size() + 3);
}

/// Memory in any space, which a test writes and reads as a vector.
template <class T, class Space>
class Storage {
public:
  explicit Storage(const std::vector<T>& values) : buffer_{values.size()} { weft::copy(values, buffer_); }

  template <std::size_t Rank>
  weft::TensorView<T, Rank, Space> view(const weft::Layout<Rank>& layout) {
    return {buffer_.data(), layout};
  }

  [[nodiscard]] std::vector<T> values() const {
    std::vector<T> values(buffer_.size());
    weft::copy(buffer_, values);
    return values;
  }

private:
  weft::Buffer<T, Space> buffer_;
};

template <class T>
weft::Tensor<T, 1> on_device(const std::vector<T>& values) {
  return weft::to_device(weft::host_view(values.data(), weft::Layout{weft::Extent{values.size()}}));
}

/// Returns the elements in index order.
template <class X>
auto to_vector(const X& tensor) {
  const auto host = weft::to_host(tensor);
  return std::vector(host.data(), host.data() + host.numel());
}

/// Sets the planner's limits, so that small tensors take the paths of large ones, until the scope ends.
class ScopedLimits {
public:
  explicit ScopedLimits(Random& random) {
    weft::detail::PlanLimits& limits = weft::detail::plan_limits();
    limits.narrow_count = random.one_in(5) ? random.between(1, 300) : limits.narrow_count;
    limits.launch_blocks = random.one_in(3) ? random.between(1, 3) : limits.launch_blocks;
    limits.tiled_bytes = random.one_in(5) ? limits.tiled_bytes : 0;
    limits.tile_bytes = random.pick<weft::Index>({64, 512, 2048, limits.tile_bytes});
    limits.staged_bytes = random.pick<weft::Index>({2000, limits.staged_bytes});
    limits.reordered_bytes = random.pick<weft::Index>({256, 2000, limits.reordered_bytes});
    limits.streamed_bytes = random.one_in(2) ? 0 : limits.streamed_bytes;
    limits.filling_threads = random.pick<weft::Index>({1, 64, limits.filling_threads});
  }
  ScopedLimits(const ScopedLimits&) = delete;
  ScopedLimits& operator=(const ScopedLimits&) = delete;
  ~ScopedLimits() { weft::detail::plan_limits() = {}; }
};

/// Returns every `DataType`.
std::vector<weft::DataType> data_types() {
  std::vector<weft::DataType> types;
  while (types.size() < weft::detail::data_type_count)
    types.push_back(static_cast<weft::DataType>(types.size()));
  return types;
}

/// Returns the bytes of `count` elements: any bits, small whole numbers, and halves, which are often ties.
std::vector<std::byte> random_elements(Random& random, weft::DataType type, std::size_t count) {
  const std::size_t size = weft::size_of(type);
  std::vector<std::byte> bytes(count * size);
  for (std::size_t at = 0; at < bytes.size(); at += size) {
    const std::uint64_t noise[] = {random.bits(), random.bits()};
    const double plain = static_cast<double>(random.between(-600, 600)) / random.pick({1, 2, 64, 1 << 20});
    const bool is_noise = type != weft::DataType::boolean && random.one_in(2);
    weft::detail::visit_data_type(type, [&]<class T>(T) {
      const T element = weft::convert<T>(random.one_in(20) ? 0 : plain);
      __builtin_memcpy(&bytes[at], is_noise ? static_cast<const void*>(noise) : &element, sizeof(T));
    });
  }
  return bytes;
}

/// Views bytes in any space as a row of elements.
weft::detail::DynamicView row_of(const void* data, weft::detail::SpaceKind space, weft::DataType type,
                                 weft::Index count) {
  return {
      reinterpret_cast<weft::Index>(data), static_cast<weft::Index>(weft::size_of(type)), type, space, {count}, {1}};
}

/// An element type of a user's own, with the values of a `T`. It makes kernels of its own.
template <class T>
struct Own {
  T value;
};

/// Sets whether the emulation runs the GPU's kernels, until the scope ends.
class ScopedGpuKernels {
public:
  explicit ScopedGpuKernels(bool enabled) {
    weft::EmulationOptions options = before_;
    options.gpu_kernels = enabled;
    weft::set_emulation_options(options);
  }
  ScopedGpuKernels(const ScopedGpuKernels&) = delete;
  ScopedGpuKernels& operator=(const ScopedGpuKernels&) = delete;
  ~ScopedGpuKernels() { weft::set_emulation_options(before_); }

private:
  weft::EmulationOptions before_ = weft::emulation_options();
};

/// Holds a stream up from its construction until `open` or its destruction.
class Gate {
public:
  explicit Gate(const weft::StreamRef& stream) {
    stream.add_callback([opened = opened_](const weft::Status&) { opened->wait(false); });
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void open() {
    *opened_ = true;
    opened_->notify_all();
  }

private:
  std::shared_ptr<std::atomic<bool>> opened_ = std::make_shared<std::atomic<bool>>(false);
};

/// Collects misuse reports until the scope ends.
class MisuseLog {
public:
  MisuseLog() : previous_{weft::set_misuse_handler([this](const std::string& text) { reports.push_back(text); })} {}
  MisuseLog(const MisuseLog&) = delete;
  MisuseLog& operator=(const MisuseLog&) = delete;
  ~MisuseLog() { weft::set_misuse_handler(previous_); }

  std::vector<std::string> reports;

private:
  weft::MisuseHandler previous_;
};

/// Returns the message of what `action` throws, or nothing.
std::string error_of(const std::invocable auto& action) {
  return weft::try_call([&] { static_cast<void>(action()); }).status().message();
}

/// The space in which a platform's tests keep their tensors, and its executor.
template <class On>
using SpaceFor = std::conditional_t<std::same_as<On, weft::Cpu>, weft::HostSpace, weft::DeviceSpace>;

template <class On>
auto executor_for() {
  return weft::detail::default_executor<SpaceFor<On>>();
}

template <class T = float, std::size_t Rank>
weft::Tensor<T, Rank> normal(const weft::Extent<Rank>& shape, std::uint64_t seed) {
  weft::Tensor<T, Rank> values{shape};
  weft::fill_random(values, weft::Normal{}, weft::Seed{seed});
  return values;
}

} // namespace tests

template <class T>
struct weft::ElementTraits<tests::Own<T>> {
  using Value = T;
  static constexpr T to_value(tests::Own<T> element) { return element.value; }
  static constexpr tests::Own<T> from_value(T value) { return {value}; }
};
