module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :attention_pieces;
import :inexact;
import :inputs;
import :lines;
import :products;

namespace weft {
namespace {

constexpr const char* operation = "reference_attention";

std::vector<Placed> place_sequences(const char* name, const std::vector<Index>& shape,
                                    const std::vector<Index>& starts) {
  std::vector<Placed> places;
  if (starts.empty())
    for (Index batch = 0; batch < shape[0]; ++batch)
      places.push_back({batch, 0, shape[2]});
  else
    check(shape[0] == 1, "{}: with {}, the first axis of {} must have length 1", operation, name, shape);
  check_starts(operation, name, starts, shape[2]);
  for (std::size_t next = 1; next < starts.size(); ++next)
    places.push_back({0, starts[next - 1], starts[next] - starts[next - 1]});
  return places;
}

std::vector<Placed> place_in_pages(const std::vector<Index>& shape, const AttentionOptions& options) {
  check(options.key_starts.empty(), "{}: keys that lie in pages have no key_starts", operation);
  std::vector<Placed> places;
  for (Index listed = 0; const std::vector<Index>& pages : options.pages) {
    places.push_back({listed, 0, std::ssize(pages) * shape[2]});
    listed += std::ssize(pages);
  }
  return places;
}

Index longest(const std::vector<Placed>& places) {
  Index most = 0;
  for (const Placed& placed : places)
    most = std::max(most, placed.length);
  return most;
}

void shorten(std::vector<Placed>& places, const std::vector<Index>& lengths) {
  for (std::size_t at = 0; !lengths.empty() && at < places.size(); ++at) {
    check(lengths.size() == places.size() && lengths[at] >= 0 && lengths[at] <= places[at].length,
          "{}: the lengths {} are not {} numbers from 0 to {}", operation, lengths, places.size(), places[at].length);
    places[at].length = lengths[at];
  }
}

std::vector<Sequence> sequences_of(const std::vector<Index>& q, const std::vector<Index>& k,
                                   const std::vector<Index>& v, const OptionalOperand& bias,
                                   const AttentionOptions& options) {
  check(q.size() == 4 && k.size() == 4 && v.size() == 4 && k[1] > 0 && q[1] % k[1] == 0 && k[3] == q[3] &&
            k[0] == v[0] && k[1] == v[1] && k[2] == v[2],
        "{}: q {}, k {} and v {} do not fit together", operation, q, k, v);
  std::vector<Placed> queries = place_sequences("query_starts", q, options.query_starts);
  std::vector<Placed> keys =
      options.pages.empty() ? place_sequences("key_starts", k, options.key_starts) : place_in_pages(k, options);
  check(queries.size() == keys.size(),
        "{}: q {}, k {} and v {} do not fit together, with {} sequences of queries and {} of keys", operation, q, k, v,
        queries.size(), keys.size());
  if (bias) {
    const std::vector scores{std::ssize(queries), q[1], options.query_starts.empty() ? q[2] : longest(queries),
                             options.key_starts.empty() && options.pages.empty() ? k[2] : longest(keys)};
    check(detail::broadcasts_to(bias->shape, scores), "{}: cannot add the bias {} to the scores {}", operation,
          bias->shape, scores);
    check(!detail::is_integer(bias->type.type) || bias->type.type == DataType::boolean,
          "{}: a bias of {} may be meant as a mask, or to be added. Give a mask as bool, and a bias as floats",
          operation, bias->type.type);
  }
  shorten(queries, options.query_lengths);
  shorten(keys, options.key_lengths);

  const auto reach = [](const std::optional<Index>& window) {
    constexpr Index any = Index{1} << 60;
    check(window.value_or(0) >= 0, "{}: a window cannot have {} keys; leave it out for no limit", operation,
          window.value_or(0));
    return std::min(window.value_or(any), any);
  };
  const Index before = reach(options.window_left);
  const Index after = reach(options.window_right);
  std::vector<Sequence> sequences;
  sequences.reserve(queries.size());
  for (std::size_t at = 0; at < queries.size(); ++at)
    sequences.push_back({queries[at], keys[at],
                         options.causal == Causal::from_start ? 0 : keys[at].length - queries[at].length, before,
                         options.causal == Causal::none ? after : 0});
  return sequences;
}

/// An entry past a sequence's length may be anything.
std::vector<Index> listed_pages(const std::vector<Sequence>& sequences, const Extent<4>& shape,
                                const AttentionOptions& options) {
  std::vector<Index> all;
  for (std::size_t sequence = 0; sequence < options.pages.size(); ++sequence)
    for (Index first_key = 0; const Index page : options.pages[sequence]) {
      check(first_key >= sequences[sequence].keys.length || (page >= 0 && page < shape[0]),
            "{}: sequence {} has the page {}, but there are {}", operation, sequence, page, shape[0]);
      all.push_back(page);
      first_key += shape[2];
    }
  return all;
}

Scratch<double> per_head(DynamicExecutor executor, const char* name, const std::vector<double>& values, Index heads) {
  check(values.empty() || std::ssize(values) == heads, "{}: there are {} {} for {} heads", operation, values.size(),
        name, heads);
  return {executor, values};
}

Range around_both(const Range& a, const Range& b) {
  return a.count() == 0 ? b : b.count() == 0 ? a : Range{std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

} // namespace

AttentionPlan::AttentionPlan(DynamicExecutor on, const DynamicOperand& q, const DynamicOperand& k,
                             const DynamicOperand& v, const OptionalOperand& bias, const AttentionOptions& options)
    : executor{on}, sequences{sequences_of(q.shape, k.shape, v.shape, bias, options)},
      query_shape{detail::extent_of<4>(q.shape)}, value_shape{detail::extent_of<4>(v.shape)}, queries{on, q},
      keys{on, k}, values{on, v}, has_mask{bias && bias->type.type == DataType::boolean},
      model{options.precision, {q.type, k.type, v.type}, Hardware::matrix_units},
      scale{
          options.scale.value_or(1 / __builtin_elementwise_sqrt(static_cast<double>(std::max<Index>(q.shape[3], 1))))},
      softcap{options.softcap}, alibi_slopes{per_head(on, "alibi_slopes", options.alibi_slopes, q.shape[1])},
      sinks{per_head(on, "sinks", options.sinks, q.shape[1])}, uploaded_{on, sequences},
      pages_{on, listed_pages(sequences, value_shape, options)} {
  check(softcap >= 0 && softcap < infinity, "{}: the softcap {} is not a finite number of at least 0", operation,
        softcap);
  if (bias)
    bias_.emplace(on, detail::with_rank(*bias, 4));
}

Piece AttentionPlan::piece_of(Range slices, Range asking) const {
  Range seen;
  for (Index sequence = slices.begin / value_shape[1]; sequence * value_shape[1] < slices.end; ++sequence)
    seen = around_both(seen, sequences[sequence].seen_by(asking));
  return {uploaded_.data(), value_shape[1], query_shape[1] / value_shape[1], slices, asking, seen};
}

std::vector<Piece> AttentionPlan::batches() const {
  constexpr Index least_rows = 512; // of a piece, or packing the keys takes longer than multiplying them
  const Index cells = detail::plan_limits().reference_cells;
  const Index sharing = query_shape[1] / value_shape[1];
  const Index features = std::max(query_shape[3], value_shape[3]);
  const Index slices = sharing > 0 ? std::ssize(sequences) * value_shape[1] : 0;
  std::vector<Piece> all;
  for (Index first = 0, end = 0; first < slices; first = end) {
    Index most_queries = 0;
    Range seen;
    // The slices of a batch are padded to one size, which may at most double the work.
    for (Index useful = 0; end < slices; ++end) {
      const Sequence& next = sequences[end / value_shape[1]];
      const Range own = next.seen_by({0, next.queries.length});
      const Index asking = std::max(most_queries, next.queries.length);
      const Index padded_keys = (end + 1 - first) * std::max<Index>(around_both(seen, own).count(), 1);
      useful += next.queries.length * own.count();
      if (end > first && (padded_keys * std::max(features, 2 * std::min(asking * sharing, least_rows)) > cells ||
                          padded_keys * asking > 2 * useful + cells / 256))
        break;
      most_queries = asking;
      seen = around_both(seen, own);
    }
    all.push_back(piece_of({first, end}, {0, most_queries}));
  }
  return all;
}

std::vector<Piece> AttentionPlan::pieces_of(const Piece& batch) const {
  const Index width = std::max({batch.keys.count(), query_shape[3], value_shape[3], Index{16}});
  const Index fitting = detail::plan_limits().reference_cells / 2 / (batch.slices.count() * batch.sharing * width);
  const auto step = static_cast<Index>(std::bit_floor<std::uint64_t>(std::max<Index>(fitting, 1)));
  std::vector<Piece> pieces;
  for (Index first = 0; first < batch.queries.end; first += step)
    pieces.push_back(piece_of(batch.slices, {first, std::min(first + step, batch.queries.end)}));
  return pieces;
}

bool AttentionPlan::leaves_out_queries() const {
  Index count = 0;
  for (const Sequence& sequence : sequences)
    count += sequence.queries.length;
  return count < query_shape[0] * query_shape[2];
}

Gathered AttentionPlan::read_rows(const Gatherer& tensor, const Piece& piece, Index features) const {
  return tensor.gather(piece.rows_of(features),
                       [piece, features, strides = detail::extent_of<4>(tensor.strides())](Index line) {
                         const Piece::Line query = piece.query(line);
                         return Stretch{query.placed.batch * strides[0] + query.head * strides[1] +
                                            (query.placed.first + query.position) * strides[2],
                                        0, query.exists() ? features : 0};
                       });
}

Gathered AttentionPlan::read_keys(const Gatherer& tensor, const Piece& batch, Index features,
                                  const Scratch<std::uint32_t>& wanted) const {
  return tensor.gather(batch.keys_of(features), [batch, features, flags = wanted.data(), pages = pages_.data(),
                                                 by_slots = Divider{value_shape[2]},
                                                 strides = detail::extent_of<4>(tensor.strides())](Index line) {
    const Piece::Line key = batch.key(line);
    if (!batch.sequences[key.sequence].seen_by(batch.queries).has(key.position) ||
        (flags != nullptr && flags[line] == 0))
      return Stretch{};
    const auto [page, slot] = by_slots(key.position);
    const Index start = pages != nullptr
                            ? pages[key.placed.batch + page] * strides[0] + slot * strides[2]
                            : key.placed.batch * strides[0] + (key.placed.first + key.position) * strides[2];
    return Stretch{start + key.head * strides[1], 0, features};
  });
}

Gathered AttentionPlan::read_bias(const Piece& piece) const {
  if (!bias_)
    return {};
  return bias_->gather(piece.rows_of(piece.keys.count()),
                       [piece, strides = detail::extent_of<4>(bias_->strides())](Index line) {
                         const Piece::Line query = piece.query(line);
                         const Range seen = piece.seen_by(query);
                         return Stretch{query.sequence * strides[0] + query.head * strides[1] +
                                            query.position * strides[2] + piece.keys.begin * strides[3],
                                        seen.begin, seen.end};
                       });
}

Scratch<std::uint32_t> AttentionPlan::wanted_keys(const Piece& batch) const {
  if (!bias_ || !(keys.is_computed() || values.is_computed()))
    return {};
  const Scratch<std::uint32_t> wanted{executor, batch.keys_of(0).count};
  each_number(executor, batch.keys_of(0).count, [to = wanted.data()](Index at) { to[at] = 0; });
  for (const Piece& piece : pieces_of(batch)) {
    const Gathered bias = read_bias(piece);
    each_cell(executor, piece.rows_of(piece.keys.count()),
              [piece, all = batch.keys, hiding = has_mask ? 0 : -infinity, from = bias.values.data(),
               to = wanted.data()](Index line) {
                const Piece::Line query = piece.query(line);
                return [&, line, seen = piece.seen_by(query),
                        flags = to + query.slice * all.count() + piece.keys.begin - all.begin](Index key) {
                  if (seen.has(key) && from[line * piece.keys.count() + key] != hiding)
                    __atomic_store_n(flags + key, 1, __ATOMIC_RELAXED);
                };
              });
  }
  return wanted;
}

BatchKeys::BatchKeys(const AttentionPlan& plan, const Piece& whole) : batch{whole} {
  const Scratch<std::uint32_t> wanted = plan.wanted_keys(batch);
  keys = plan.read_keys(plan.keys, batch, plan.query_shape[3], wanted);
  values = plan.read_keys(plan.values, batch, plan.value_shape[3], wanted);
}

Matrix BatchKeys::part(const Gathered& lines, const Piece& piece, Index features) const {
  return {
      lines.input(), {batch.keys.count() * features}, Offsets{features}.from(piece.keys.begin - batch.keys.begin), {1}};
}

Matrix row_matrix(const Gathered& lines, const Piece& piece, Index features) {
  return {lines.input(), {piece.rows() * features}, {features}, {1}};
}

Matrix score_matrix(const Planes& scores, const double* values, const double* errors) {
  return {Input::of(values, errors), {scores.batch_stride}, {scores.row_stride}, {1}, true};
}

} // namespace weft
