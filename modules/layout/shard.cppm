export module weft.layout:shard;
import weft.prelude.standard;
import weft.core;
import :extent;

export namespace weft {

/// Places a tensor in a larger one: its index zero is index `origin` of the shape `whole`.
template <std::size_t Rank>
struct Shard {
  Extent<Rank> whole;
  Extent<Rank> origin = {};
};

} // namespace weft
