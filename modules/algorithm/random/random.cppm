export module weft.algorithm:random;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;
import :distributions;
import :random_filler;
import :samplers;

export namespace weft::detail {

/// `fill_random` for a view of a `DataType`. The library holds it for every distribution.
template <Distribution D>
void fill_view_randomly(detail::DynamicExecutor executor, const DynamicView& view, const D& distribution, Seed seed,
                        const DynamicShard& shard);

} // namespace weft::detail

namespace weft {

/// Checks the view and the shard, and returns the position of each element.
detail::DynamicView random_positions(const detail::DynamicView& view, const detail::DynamicShard& shard);

/// Returns none if there are no elements.
std::optional<detail::Loop> random_loop(const detail::DynamicView& view, const detail::DynamicView& positions);

} // namespace weft

export namespace weft {

/// Fills a tensor with random values. An element depends on the seed, the distribution, the type and
/// its flat position in the whole, and never on the layout, the platform or the release of weft.
template <WritableTensor X>
  requires Number<detail::ElementOf<X>>
void fill_random(const Executor auto& executor, X&& tensor, const Distribution auto& distribution, Seed seed,
                 const Shard<detail::tensor_rank<X>>& shard) {
  using T = detail::ElementOf<X>;
  const detail::DynamicView view = detail::dynamic_view(tensor.view());
  detail::prepare(executor, tensor);
  if constexpr (detail::CoreNumber<T>) {
    detail::fill_view_randomly(executor, view, distribution, seed, detail::dynamic_shard(shard));
  } else {
    using Part = detail::RealOf<T>;
    using Sampler = SamplerFor<Part, std::remove_cvref_t<decltype(distribution)>>;
    const RandomFiller<Sampler, WriterFor<T, Sampler>> filler{{distribution, data_type_of<Part>}, {}, seed};
    if (const auto loop = random_loop(view, random_positions(view, detail::dynamic_shard(shard))))
      filler.launch(executor, *loop);
  }
}

template <WritableTensor X>
void fill_random(const Executor auto& executor, X&& tensor, const Distribution auto& distribution, Seed seed) {
  fill_random(executor, tensor, distribution, seed, {tensor.view().shape()});
}

template <WritableTensor X>
void fill_random(X&& tensor, const Distribution auto& distribution, Seed seed,
                 const Shard<detail::tensor_rank<X>>& shard) {
  fill_random(detail::executor_for(tensor), tensor, distribution, seed, shard);
}

template <WritableTensor X>
void fill_random(X&& tensor, const Distribution auto& distribution, Seed seed) {
  fill_random(detail::executor_for(tensor), tensor, distribution, seed);
}

} // namespace weft
