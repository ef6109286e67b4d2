// The two kernels that the evidence and the hints need.
module weft.compare:sample_kernels;
import weft.prelude.standard;
import weft.algorithm;
import weft.kernel;
import weft.reference;

namespace weft {

/// Neighbours in index order.
struct Stretch {
  Index position; ///< Flat.
  Index length;
  Index slot; ///< Of its first element, among those of all the stretches.
};

/// Copies the same stretches of several views, which have one shape, to where the host can read them.
class StretchCopies {
public:
  StretchCopies(detail::DynamicExecutor executor, std::vector<Stretch> stretches);

  /// Returns its number. A packed view may have several planes, one after another, and then so has its copy.
  std::size_t add(const detail::DynamicView& view, Index planes = 1);

  /// Queues the copies. Work that is queued later does not hold `wait` up.
  void start();
  void wait() const;

  [[nodiscard]] std::span<const Stretch> stretches() const { return stretches_; }
  [[nodiscard]] Index elements() const { return elements_; }
  [[nodiscard]] const void* data(std::size_t number) const {
    return memory_->view().data<std::byte>() + sources_[number].offset;
  }

private:
  struct Source {
    detail::DynamicView view;
    Index planes;
    Index offset; ///< Of its copy.
  };

  detail::DynamicExecutor executor_;
  std::vector<Stretch> stretches_;
  Index elements_;
  Index bytes_;
  std::vector<Source> sources_;
  std::optional<detail::DynamicTensor> memory_;
  std::optional<Event> copied_;
};

/// Returns the bounds of a reference, plus what so much more unit roundoff adds. All three views are packed alike.
detail::DynamicTensor widened_bounds(detail::DynamicExecutor executor, const detail::DynamicView& bounds,
                                     const detail::DynamicView& parts, double accumulator, double input);

} // namespace weft
