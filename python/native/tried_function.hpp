#pragma once
#include "binding.hpp"

namespace binding {

/// Calls a user's function on the trials of a `reference_transform`, from inside `Call::run`.
class TriedFunction {
public:
  using Bulk = core::BulkTransform;

  TriedFunction(const Call& call, nb::handle function) : call_{call}, function_{function} {}

  [[nodiscard]] bool can_watch() const {
    return call_.library() == "torch" && (call_.device() == cpu || !weft::Gpu::is_emulated);
  }

  Bulk::Results operator()(const std::vector<Index>& shape, const Bulk::WriteArguments& write, bool watches) {
    ++calls_;
    const std::optional<Bulk::Results> results = watches ? watched(shape, write) : std::nullopt;
    return results ? *results : unwatched(shape, write);
  }

private:
  /// An earlier result goes back to its library, which needs the GIL.
  Call& next_borrower() { return borrowers_[calls_ % borrowers_.size()].emplace(call_.device()); }

  core::DynamicOperand result_of(Call& borrower, nb::handle returned) const {
    const auto make = borrower.take_operand(returned, "the function's result");
    weft::check(borrower.device() == call_.device(), "reference_transform: the function must keep the device");
    return make();
  }

  /// PyTorch tells of a write only to memory that is its own. Returns nothing if the function cannot be watched.
  std::optional<Bulk::Results> watched(const std::vector<Index>& shape, const Bulk::WriteArguments& write) {
    const char* const watcher = "weft._function.watcher";
    const WithGil held;
    Call& borrower = next_borrower();
    const nb::object stacked = call_python(watcher, "empty_arguments", shape, call_.device());
    const DynamicView memory = borrower.take(stacked, "the arguments", Use::write).view;
    call_.run([&] { write(memory.data<double>()); });
    const nb::object returned = call_python(watcher, "watch", function_, stacked);
    if (returned.is_none())
      return std::nullopt;
    return {{result_of(borrower, returned[0]), static_cast<Bulk::Shown>(nb::cast<int>(returned[1]))}};
  }

  Bulk::Results unwatched(const std::vector<Index>& shape, const Bulk::WriteArguments& write) {
    const auto stacked = std::make_shared<DynamicTensor>(call_.allocate(shape, DataType::float64));
    const DynamicView& all = stacked->view();
    write(all.data<double>());
    core::wait_for(call_.executor());
    const WithGil held;
    std::vector<Tensor> arguments(shape[0], {*stacked, call_.device()});
    for (Index number = 0; number < shape[0]; ++number)
      arguments[number].view = all.as_strided({shape.begin() + 1, shape.end()},
                                              {all.strides.begin() + 1, all.strides.end()}, number * all.strides[0]);
    Call& borrower = next_borrower();
    core::DynamicOperand values =
        result_of(borrower, call_python("weft._chaining", "applied", function_, arguments, call_.library()));
    values.owner = stacked; // the function's library may still be reading them
    return {values};
  }

  const Call& call_;
  nb::handle function_;
  std::array<std::optional<Call>, 2> borrowers_;
  std::size_t calls_ = 0;
};

} // namespace binding
