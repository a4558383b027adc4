// Attention, a block of queries against a tile of keys at a time. The backward pass computes the weights again.
//
// A block has one query in each lane, so keys and values are read as they lie, and a softmax needs no sum across lanes.
// Its queries come from all the heads that share those keys. Too few to fill the lanes have a forward pass of their
// own.
#include <cmath>

#include "kernels/float_format.h"
#include "kernels/kernels.h"
#include "kernels/panels.h"

namespace sporo {
namespace {

using simd::HeadRows;
using simd::kBlockQueries;
using simd::Matrix;
using simd::RowWeights;
using simd::Sight;

constexpr int64_t kTasks = 16;  // heads are cut into parts to have this many, where each part must keep its own sums

enum Operand { kQuery, kKey, kValue, kMask, kState, kOutput, kStatistics, kGrad, kOfQuery, kOfKey, kOfValue };

// Where the rows of each head are. The items of a row are adjacent.
class Heads {
 public:
  Heads(const Ints& batch, int64_t rows, int64_t width, const Ints& strides, int64_t start = 0)
      : width(width), batch_(batch), strides_(strides), start_(start) {
    require(strides.size() == batch.size() + 1, "attention: an operand needs a stride for each axis but the last");
    require(start >= 0 && start <= kMaxSize, "attention: an operand cannot start there");
    Ints shape = batch, all_strides = strides;
    shape.insert(shape.end(), {rows, width}), all_strides.push_back(1);
    span = start + span_of(shape, all_strides), row_stride = strides.back();
    head_stride = batch.empty() ? 0 : strides[batch.size() - 1];
  }

  int64_t offset(int64_t head, int64_t row = 0) const {
    int64_t total = start_ + row * row_stride;
    for (size_t axis = batch_.size(); axis-- > 0; head /= batch_[axis]) total += head % batch_[axis] * strides_[axis];
    return total;
  }

  int64_t width, span, row_stride, head_stride;

 private:
  Ints batch_, strides_;
  int64_t start_;
};

// Heads of float32 or halves.
struct FloatHeads : Heads {
  FloatHeads(const Heads& heads, const std::string& dtype)
      : Heads(heads), format(dtype), type(parse_dtype(dtype)), padded(round_up(width, simd::routines().lanes)) {}

  Slot slot() const { return format.slot({span}); }
  HeadRows rows(const void* buffer, int64_t offset, int64_t count) const {
    return {static_cast<const char*>(buffer) + offset * info(type).item_size, type, nullptr, row_stride, count, width};
  }
  void write(const HeadRows& out, float* rows, int64_t stride, const simd::AttentionLoops& loops) const {
    if (!format.is_half()) return loops.copy_rows(rows, stride, out);
    for (int64_t i = 0; i < out.count; ++i) {
      const Piece row{out.offsets ? out.offsets[i] : i * out.stride, 1, width, width};
      format.write(const_cast<void*>(out.data), row, rows + i * stride);
    }
  }
  // The hardware fetches dense rows by itself. `length` may reach into the next heads.
  simd::Upcoming upcoming(const void* buffer, int64_t offset, int64_t count, int64_t length) const {
    const int64_t in_a_float = format.is_half() ? 2 : 1;
    const auto* first = static_cast<const float*>(rows(buffer, offset, count).data);
    return {first, nullptr, row_stride / in_a_float, row_stride > length ? count : 0, ceil_div(length, in_a_float)};
  }

  FloatFormat format;
  DType type;
  int64_t padded;  // the width in scratch memory
};

// Some queries that share the keys of one head. They are ordered by position, and then by their own head.
struct Block {
  int64_t head, count, first_key, last_key;
  bool is_plain;
  int32_t members[kBlockQueries], positions[kBlockQueries];
  Sight sights[kBlockQueries];
  simd::QueryLanes lanes;
};

// What all passes share. Blocks follow from the shapes alone, so the thread count changes no sum.
class Attention {
 public:
  Attention(const AttentionShape& shape, const std::vector<Ints>& strides, const AttentionOptions& options,
            const AttentionStorage& storage)
      : batch_(std::get<0>(shape)),
        group_(std::get<1>(shape)),
        queries_(std::get<2>(shape)),
        keys_(std::get<3>(shape)),
        query_({batch_, queries_, std::get<4>(shape), strides[kQuery], std::get<2>(storage)[kQuery]},
               std::get<0>(storage)),
        key_({shared(batch_), keys_, query_.width, strides[kKey], std::get<2>(storage)[kKey]}, std::get<1>(storage)),
        value_({shared(batch_), keys_, std::get<5>(shape), strides[kValue], std::get<2>(storage)[kValue]},
               std::get<1>(storage)),
        output_({batch_, queries_, value_.width, strides[4]}, std::get<0>(storage)),
        mask_(batch_, queries_, keys_, strides[kMask]),
        sights_(mask_),
        is_packed_(std::get<3>(storage)) {
    const auto& [mask, gap, blind_score, is_causal, scale, dropout] = options;
    require(!mask || mask == "bool" || mask == "float32", "attention: a mask is \"bool\", \"float32\" or None");
    require(dropout >= 0 && dropout <= 1, "attention: dropout must be in [0, 1]");
    heads_ = product(batch_) / group_, rows_ = group_ * queries_;
    mask_bytes_ = !mask ? 0 : mask == "bool" ? 1 : 4, gap_ = static_cast<float>(gap);
    is_causal_ = is_causal, drops_ = dropout > 0, levels_blind_ = blind_score.has_value();
    tile_.scale = static_cast<float>(scale), tile_.blind_score = static_cast<float>(blind_score.value_or(0));
    tile_.keep = static_cast<float>(1 - dropout), tile_.gain = dropout < 1 ? static_cast<float>(1 / (1 - dropout)) : 0;
    // Where a block is much of a short sequence, a narrower one skips more hidden keys.
    block_rows_ = even_part(rows_, (mask || is_causal) && rows_ <= 256 ? 48 : kBlockQueries, routines_.lanes);
    blocks_ = ceil_div(rows_, block_rows_);
    if (mask) find_distinct_mask_rows(strides[kMask]);
  }

  bool has_few_queries() const { return !drops_ && 4 * rows_ <= 3 * routines_.lanes; }

 protected:
  // The query, key and value take one buffer if they are packed, and so do their gradients.
  std::vector<Slot> head_slots() const {
    if (!is_packed_) return {query_.slot(), key_.slot(), value_.slot()};
    Slot joined = query_.slot();
    joined.include(key_.slot()), joined.include(value_.slot());
    return {joined};
  }
  void* buffer(const Call& call, int operand) const {
    if (!is_packed_) return call.buffers[operand];
    return call.buffers[operand <= kValue ? 0 : std::min<int>(operand, kOfQuery) - 2];
  }

  // With the operands, and scratch memory for what is known of the mask.
  Kernel new_kernel(const std::vector<Slot>& more_inputs, const std::vector<Slot>& outputs) {
    std::vector<Slot> inputs = head_slots();
    inputs.push_back(slot_of(std::max(mask_bytes_, 1), {mask_bytes_ ? mask_.span : 0}));
    inputs.push_back(slot_of<int64_t>({drops_ ? 2 : 0}));
    inputs.insert(inputs.end(), more_inputs.begin(), more_inputs.end());
    Kernel kernel(inputs, outputs);
    surveyed_ = {kernel.shared_scratch, {distinct_rows_}};
    return kernel;
  }
  Slot statistics_slot() const { return slot_of<float>({heads_, rows_, 2}); }

  // Once for all the heads that share a row of the mask.
  void survey_mask(const Call& call) const {
    const int64_t rows = sights_.row_stride ? queries_ : 1;
    call.parallel_each(distinct_rows_, 30 + keys_ * mask_bytes_ / 32.0, [&](int64_t index, int) {
      const int64_t position = index % rows;
      surveyed_.in(call.shared_scratch)[index] =
          loops_.survey(mask_row(call, distinct_masks_->offset(index / rows, position)), reach_of(position), gap_);
    });
  }

  void find_block(const Call& call, int64_t head, int64_t index, Block& block) const {
    const int64_t first = index * block_rows_;
    block.head = head, block.count = std::min(block_rows_, rows_ - first);
    block.first_key = keys_, block.last_key = 0, block.is_plain = true;
    const Sight* surveyed = mask_bytes_ ? surveyed_.in(call.shared_scratch) + sights_.offset(head * group_) : nullptr;
    int32_t member = first % group_, position = first / group_;
    for (int64_t i = 0; i < round_up(block.count, routines_.lanes); ++i) {
      Sight sight{0, 0, 0, true};
      bool is_blind = false;
      if (i < block.count) {
        sight = surveyed ? surveyed[member * sights_.head_stride + position * sights_.row_stride]
                         : Sight{0, reach_of(position), 0, true};
        if ((is_blind = levels_blind_ && sight.first == sight.last)) sight = {0, static_cast<int32_t>(keys_), 0, true};
        block.members[i] = member, block.positions[i] = position;
        if (++member == group_) member = 0, ++position;
      }
      block.sights[i] = sight, block.is_plain &= sight.is_plain;
      block.lanes.first[i] = sight.first, block.lanes.last[i] = sight.last, block.lanes.is_blind[i] = is_blind;
      block.lanes.max[i] = -INFINITY, block.lanes.sum[i] = block.lanes.mean_grad[i] = 0;
      if (sight.first == sight.last) continue;
      block.first_key = std::min<int64_t>(block.first_key, sight.first);
      block.last_key = std::max<int64_t>(block.last_key, sight.last);
    }
  }

  // Calls visit(i, the offset of its row) for each query.
  template <class Visit>
  void for_queries(const Block& block, const Heads& heads, const Visit& visit) const {
    const int64_t first = heads.offset(block.head * group_);
    for (int64_t i = 0; i < block.count; ++i) {
      visit(i, first + block.members[i] * heads.head_stride + block.positions[i] * heads.row_stride);
    }
  }
  // Among all queries, by head and then by position.
  int64_t number_of(const Block& block, int64_t i) const {
    return (block.head * group_ + block.members[i]) * queries_ + block.positions[i];
  }
  RowWeights& statistics_of(const Call& call, const Block& block, int64_t i) const {
    return static_cast<RowWeights*>(buffer(call, kStatistics))[number_of(block, i)];
  }

  HeadRows rows_of(const void* data, const FloatHeads& heads, const Block& block, int64_t* offsets) const {
    for_queries(block, heads, [&](int64_t i, int64_t offset) { offsets[i] = offset; });
    return {data, heads.type, offsets, 0, block.count, heads.width};
  }
  void read_rows(const void* data, const FloatHeads& heads, const Block& block, float* out) const {
    int64_t offsets[kBlockQueries];
    loops_.read_rows(rows_of(data, heads, block, offsets), out, heads.padded);
  }
  void write_rows(void* data, const FloatHeads& heads, const Block& block, float* rows) const {
    int64_t offsets[kBlockQueries];
    heads.write(rows_of(data, heads, block, offsets), rows, heads.padded, loops_);
  }

  // What the mask adds to the scores of some keys, as a row for each query.
  void read_mask(const Call& call, const Block& block, int64_t key, int64_t keys, float* out, int64_t stride) const {
    for_queries(block, mask_, [&](int64_t i, int64_t offset) {
      loops_.read_mask(mask_row(call, offset), block.sights[i], key, keys, out + i * stride);
    });
  }

  double cycles_for_one_head() const {
    return product_cycles(routines_, keys_ + 8, query_.width + value_.width + 32, rows_);
  }

  const simd::Routines& routines_ = simd::routines();
  const simd::AttentionLoops& loops_ = routines_.attention;
  Ints batch_;
  int64_t group_, queries_, keys_;
  int64_t heads_, rows_, block_rows_, blocks_;  // heads are those of the keys, and rows are all the queries of one
  FloatHeads query_, key_, value_, output_;
  simd::ScoreTile tile_{};
  int mask_bytes_;
  bool drops_;

 private:
  Ints shared(Ints batch) const {
    if (!batch.empty()) batch.back() /= group_;
    return batch;
  }

  // Under `is_causal`, each position sees another part of a row.
  void find_distinct_mask_rows(const Ints& strides) {
    Ints shape = batch_;
    shape.push_back(queries_);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (strides[axis] == 0 && !(is_causal_ && axis == batch_.size())) shape[axis] = 1;
    }
    Ints places = dense_strides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) places[axis] *= shape[axis] > 1;
    sights_ = {batch_, queries_, 1, places}, distinct_rows_ = product(shape);
    distinct_masks_.emplace(Ints(shape.begin(), shape.end() - 1), shape.back(), keys_, strides);
  }

  int32_t reach_of(int64_t position) const { return is_causal_ ? std::min(position + 1, keys_) : keys_; }

  simd::MaskRow mask_row(const Call& call, int64_t offset) const {
    if (mask_bytes_ == 1) return {static_cast<const uint8_t*>(buffer(call, kMask)) + offset, nullptr};
    return {nullptr, mask_bytes_ ? static_cast<const float*>(buffer(call, kMask)) + offset : nullptr};
  }

  Heads mask_, sights_;
  std::optional<Heads> distinct_masks_;
  int64_t distinct_rows_ = 0;
  Part<Sight> surveyed_;
  bool is_packed_, is_causal_, levels_blind_;
  float gap_;
};

// The forward pass of writing a token: each key and value is read once for all the queries, along its width.
class FewForward : Attention {
 public:
  explicit FewForward(const Attention& attention) : Attention(attention) {}

  Kernel plan() {
    Kernel kernel = new_kernel({}, {output_.slot(), statistics_slot()});
    parts_ = std::clamp<int64_t>(keys_ / kTileKeys, 1, ceil_div(kTasks, heads_));
    queries_room_ = {kernel.thread_scratch, {rows_, query_.padded}};
    scores_ = {kernel.thread_scratch, {rows_, kTileKeys}}, added_ = {kernel.thread_scratch, {rows_, kTileKeys}};
    sums_ = {kernel.shared_scratch, {heads_, parts_, rows_, value_.padded}};
    weights_ = {kernel.shared_scratch, {heads_, parts_, rows_}};
    kernel.body = [*this](const Call& call) {
      survey_mask(call);
      const double cycles = (rows_ + 2.0) * keys_ * (query_.padded + value_.padded) / routines_.lanes / 2;
      call.parallel_each(heads_ * parts_, cycles / parts_, [&](int64_t task, int thread) {
        Block block;
        find_block(call, task / parts_, 0, block);
        run(call, block, task % parts_, call.local<char>(thread));
        if (parts_ == 1) finish(call, block);
      });
      for (int64_t head = 0; parts_ > 1 && head < heads_; ++head) {
        Block block;
        find_block(call, head, 0, block);
        finish(call, block);
      }
    };
    return kernel;
  }

 private:
  static constexpr int64_t kTileKeys = 256;

  float* sums_of(const Call& call, int64_t head, int64_t part) const {
    return sums_.in(call.shared_scratch) + (head * parts_ + part) * rows_ * value_.padded;
  }
  RowWeights* weights_of(const Call& call, int64_t head, int64_t part) const {
    return weights_.in(call.shared_scratch) + (head * parts_ + part) * rows_;
  }

  void run(const Call& call, const Block& block, int64_t part, char* scratch) const {
    const simd::FewQueries queries{rows_, queries_room_.in(scratch), scores_.in(scratch), query_.padded, kTileKeys};
    const simd::FewQueries sums{rows_, sums_of(call, block.head, part), queries.scores, value_.padded, kTileKeys};
    RowWeights* weights = weights_of(call, block.head, part);
    std::fill_n(sums.rows, rows_ * value_.padded, 0.f), std::fill_n(weights, rows_, RowWeights{-INFINITY, 0});
    read_rows(buffer(call, kQuery), query_, block, queries.rows);
    const bool is_masked = !block.is_plain || std::any_of(block.sights, block.sights + rows_, [&](const Sight& sight) {
      return sight.first != block.first_key || sight.last != block.last_key;
    });
    const int64_t share = round_up(ceil_div(block.last_key - block.first_key, parts_), 16);
    const int64_t begin = block.first_key + part * share, end = std::min(block.last_key, begin + share);
    for (int64_t key = begin; key < end; key += kTileKeys) {
      const int64_t keys = std::min(kTileKeys, end - key);
      const HeadRows values = value_.rows(buffer(call, kValue), value_.offset(block.head, key), keys);
      loops_.score_keys(queries, key_.rows(buffer(call, kKey), key_.offset(block.head, key), keys), values);
      if (is_masked) read_mask(call, block, key, keys, added_.in(scratch), kTileKeys);
      for (int64_t i = 0; i < rows_; ++i) {
        float *scores = queries.scores + i * kTileKeys, *sum = sums.rows + i * value_.padded;
        if (block.lanes.is_blind[i]) std::fill_n(scores, keys, tile_.blind_score);
        const float* added = is_masked ? added_.in(scratch) + i * kTileKeys : nullptr;
        const float shrink = loops_.weigh_row(scores, keys, tile_.scale, added, weights[i]);
        if (key > begin && shrink != 1) routines_.shift_and_scale(sum, value_.width, 0, shrink, 0, sum);
      }
      loops_.add_values(sums, values);
    }
  }

  // Joins the parts of a head in the first.
  void finish(const Call& call, const Block& block) const {
    for (int64_t i = 0; i < rows_; ++i) {
      const auto weights = [&](int64_t part) { return weights_of(call, block.head, part)[i]; };
      const auto sums = [&](int64_t part) { return sums_of(call, block.head, part) + i * value_.padded; };
      RowWeights whole{-INFINITY, 0};
      for (int64_t part = 0; part < parts_; ++part) whole.max = std::max(whole.max, weights(part).max);
      if (whole.max == -INFINITY) whole.max = 0;
      float* out = sums(0);
      for (int64_t part = 0; part < parts_; ++part) {
        const float share = weights(part).max == whole.max ? 1 : std::exp(weights(part).max - whole.max);
        const float* own = sums(part);
        whole.sum += share * weights(part).sum;
        for (int64_t j = 0; parts_ > 1 && j < value_.width; ++j) out[j] = (part ? out[j] : 0) + share * own[j];
      }
      if (whole.sum == 0) std::fill_n(out, value_.width, 0.f);
      if (whole.sum != 0) routines_.shift_and_scale(out, value_.width, 0, 1 / whole.sum, 0, out);
      statistics_of(call, block, i) = whole;
    }
    write_rows(buffer(call, kOutput), output_, block, sums_of(call, block.head, 0));
  }

  int64_t parts_;
  Part<float> queries_room_, scores_, added_, sums_;
  Part<RowWeights> weights_;
};

// What a thread carries from one block to the next.
struct Worker {
  char* scratch;
  int64_t head = -1, copied = 0;    // its copy holds so many of that head's first keys and values
  simd::Upcoming upcoming[5] = {};  // rows of the next block, of which each product fetches one kind
  int wanted = 0, fetched = 0;

  void expect(simd::Upcoming rows) { upcoming[wanted++] = rows; }
};

// What both passes over blocks share. "Lanes" are matrices with a column for each query, and "rows" their transposes.
class InLanes : public Attention {
 public:
  explicit InLanes(const Attention& attention) : Attention(attention) {}

 protected:
  static constexpr int64_t kTileKeys = 132;

  void reserve_shared_parts(Kernel& kernel) {
    scores_ = reserve_lanes(kernel, kTileKeys), query_lanes_ = reserve_lanes(kernel, query_.width);
    if (mask_bytes_) added_ = reserve_lanes(kernel, kTileKeys);
    if (drops_) random_ = reserve_lanes(kernel, kTileKeys);
    rows_room_ = reserve_rows(kernel, std::max({query_.padded, value_.padded, kTileKeys + 8}));
    kept_keys_ = blocks_ > 1 ? std::min(keys_, kKeptItems / (key_.padded + value_.padded)) : 0;
    key_room_ = {kernel.thread_scratch, {kept_keys_ + kTileKeys, key_.padded}};
    value_room_ = {kernel.thread_scratch, {kept_keys_ + kTileKeys, value_.padded}};
  }
  static Part<float> reserve_lanes(Kernel& kernel, int64_t rows) {
    return {kernel.thread_scratch, {rows, kBlockQueries}};
  }
  static Part<float> reserve_rows(Kernel& kernel, int64_t width) {
    return {kernel.thread_scratch, {kBlockQueries, width}};
  }

  // The lanes after the last query are zeros.
  void to_lanes(const Block& block, float* rows, int64_t stride, int64_t width, float* lanes) const {
    const int64_t count = round_up(block.count, routines_.lanes);
    std::fill(rows + block.count * stride, rows + count * stride, 0.f);
    routines_.transpose(rows, stride, lanes, kBlockQueries, count, width);
  }
  void write_lanes(void* data, const FloatHeads& heads, const Block& block, const float* lanes, char* scratch) const {
    float* rows = rows_room_.in(scratch);
    routines_.transpose(lanes, kBlockQueries, rows, heads.padded, heads.width, block.count);
    write_rows(data, heads, block, rows);
  }

  // C (+)= A B. The rows of B are readable up to a whole vector.
  void multiply(Worker& worker, Matrix a, const float* b, int64_t b_stride, int64_t rows, int64_t depth,
                int64_t columns, float* c, int64_t c_stride, bool accumulate) const {
    const simd::Segment whole{0, 0};
    simd::Product product{};
    product.a = a.data, product.a_row_stride = a.row_stride, product.a_step = a.column_stride;
    product.b = b, product.b_row_stride = b_stride, product.b_panel_stride = routines_.panel_width;
    product.rows = rows, product.length = depth, product.columns = columns;
    product.segments = &whole, product.segment_count = 1;
    product.c = c, product.c_row_stride = c_stride, product.accumulate = accumulate;
    if (worker.fetched < worker.wanted) product.upcoming[0] = worker.upcoming[worker.fetched++];
    routines_.multiply(product);
  }
  void multiply_lanes(Worker& worker, const Block& block, Matrix a, const float* b, int64_t rows, int64_t depth,
                      float* c, bool accumulate) const {
    multiply(worker, a, b, kBlockQueries, rows, depth, round_up(block.count, routines_.lanes), c, kBlockQueries,
             accumulate);
  }
  static Matrix transposed(Matrix matrix) { return {matrix.data, matrix.column_stride, matrix.row_stride}; }

  void expect_queries(Worker& worker, const void* data, const FloatHeads& heads, int64_t head, int64_t index) const {
    if (head == heads_) return;
    const int64_t first = index * block_rows_ / group_,
                  count = std::min(queries_ - first, block_rows_ / group_ + (group_ > 1));
    const int64_t length = heads.head_stride == heads.width ? group_ * heads.width : heads.width;
    worker.expect(heads.upcoming(data, heads.offset(head * group_, first), count, length));
  }
  // One of so many shares of a head's first rows.
  void expect_keys(Worker& worker, const void* data, const FloatHeads& heads, int64_t head, int64_t share,
                   int64_t shares) const {
    if (head == heads_) return;
    const int64_t keys = std::min(keys_, shares * kTileKeys), first = keys * share / shares;
    worker.expect(heads.upcoming(data, heads.offset(head, first), keys * (share + 1) / shares - first, heads.width));
  }

  // Calls visit(tile, keys, values) with the scores of each tile of the keys that the block sees.
  template <class Visit>
  void for_tiles(const Call& call, const Block& block, Worker& worker, const Visit& visit) const {
    char* scratch = worker.scratch;
    if (worker.head != block.head) worker.head = block.head, worker.copied = 0;
    simd::ScoreTile tile = tile_;
    tile.scores = scores_.in(scratch), tile.queries = block.count;
    const int64_t step = even_part(block.last_key - block.first_key, kTileKeys, 6);
    for (tile.first_key = block.first_key; tile.first_key < block.last_key; tile.first_key += step) {
      tile.keys = std::min(step, block.last_key - tile.first_key);
      const Matrix keys = in_float32(buffer(call, kKey), key_, worker, tile, key_room_.in(scratch));
      const Matrix values = in_float32(buffer(call, kValue), value_, worker, tile, value_room_.in(scratch));
      if (tile.first_key < kept_keys_) worker.copied = std::max(worker.copied, tile.first_key + tile.keys);
      multiply_lanes(worker, block, keys, query_lanes_.in(scratch), tile.keys, key_.width, tile.scores, false);
      float* rows = rows_room_.in(scratch);
      if (!block.is_plain) {
        read_mask(call, block, tile.first_key, tile.keys, rows, kTileKeys);
        to_lanes(block, rows, kTileKeys, tile.keys, added_.in(scratch));
        tile.added = added_.in(scratch);
      }
      if (drops_) {
        draw(call, block, tile, rows);
        to_lanes(block, rows, kTileKeys, tile.keys, random_.in(scratch));
        tile.random = random_.in(scratch);
      }
      visit(tile, keys, values);
    }
  }

  Part<float> query_lanes_, rows_room_;

 private:
  static constexpr int64_t kKeptItems = 1 << 16;  // of keys and values, which stay in the second-level cache

  // Many rows that lie far apart are copied too, as they would fall into the same few sets of the cache. The first ones
  // stay for the head's next blocks, and later tiles take turns in the room after them.
  Matrix in_float32(const void* data, const FloatHeads& heads, const Worker& worker, const simd::ScoreTile& tile,
                    float* room) const {
    const auto rows = [&](int64_t first) {
      return heads.rows(data, heads.offset(worker.head, first), tile.first_key + tile.keys - first);
    };
    if (heads.type == DType::float32 && (heads.row_stride <= heads.padded || keys_ <= kBlockQueries)) {
      return {static_cast<const float*>(rows(tile.first_key).data), heads.row_stride, 1};
    }
    const int64_t place = std::min(tile.first_key, kept_keys_);
    const int64_t first = place < kept_keys_ ? std::min(worker.copied, kept_keys_) : tile.first_key;
    if (first < tile.first_key + tile.keys) {
      loops_.read_rows(rows(first), room + std::min(first, kept_keys_) * heads.padded, heads.padded);
    }
    return {room + place * heads.padded, heads.padded, 1};
  }

  // The numbers that a mask over all the weights would be made of. They come in fours.
  void draw(const Call& call, const Block& block, const simd::ScoreTile& tile, float* rows) const {
    const auto* state = static_cast<const uint64_t*>(buffer(call, kState));
    for (int64_t i = 0; i < block.count; ++i, rows += kTileKeys) {
      const int64_t item = number_of(block, i) * keys_ + tile.first_key, skipped = item % 4;
      routines_.philox(state[0], state[1], item / 4, ceil_div(skipped + tile.keys, 4), rows);
      if (skipped) std::copy_n(rows + skipped, tile.keys, rows);
    }
  }

  int64_t kept_keys_;
  Part<float> scores_, added_, random_, key_room_, value_room_;
};

class Forward : InLanes {
 public:
  using InLanes::InLanes;

  Kernel plan() {
    Kernel kernel = new_kernel({}, {output_.slot(), statistics_slot()});
    reserve_shared_parts(kernel);
    output_lanes_ = reserve_lanes(kernel, value_.width);
    kernel.body = [*this](const Call& call) {
      survey_mask(call);
      call.parallel_for(heads_ * blocks_, cycles_for_one_head() / blocks_, [&](int64_t task, int64_t end, int thread) {
        for (Worker worker{call.local<char>(thread)}; task < end; ++task) {
          Block block;
          find_block(call, task / blocks_, block_of(task), block);
          expect_after(call, task, worker);
          run(call, block, worker);
        }
      });
    };
    return kernel;
  }

 private:
  // Early and late blocks alternate, so that any run of tasks has a fair share under a causal mask.
  int64_t block_of(int64_t task) const {
    const int64_t turn = task % blocks_;
    return turn % 2 ? blocks_ - 1 - turn / 2 : turn / 2;
  }

  void expect_after(const Call& call, int64_t task, Worker& worker) const {
    worker.wanted = worker.fetched = 0;
    expect_queries(worker, buffer(call, kQuery), query_, (task + 1) / blocks_, block_of(task + 1));
    expect_keys(worker, buffer(call, kKey), key_, task / blocks_ + 1, task % blocks_, blocks_);
    expect_keys(worker, buffer(call, kValue), value_, task / blocks_ + 1, task % blocks_, blocks_);
  }

  void run(const Call& call, Block& block, Worker& worker) const {
    char* scratch = worker.scratch;
    float *outputs = output_lanes_.in(scratch), *rows = rows_room_.in(scratch);
    read_rows(buffer(call, kQuery), query_, block, rows);
    to_lanes(block, rows, query_.padded, query_.width, query_lanes_.in(scratch));
    for_tiles(call, block, worker, [&](const simd::ScoreTile& tile, Matrix, Matrix values) {
      const bool is_later = tile.first_key > block.first_key;
      loops_.weigh_tile(tile, block.lanes, outputs, is_later ? value_.width : 0);
      multiply_lanes(worker, block, transposed(values), tile.scores, value_.width, tile.keys, outputs, is_later);
    });
    loops_.divide_by_sums(block.lanes, block.count, outputs, value_.width);
    write_lanes(buffer(call, kOutput), output_, block, outputs, scratch);
    for (int64_t i = 0; i < block.count; ++i) statistics_of(call, block, i) = {block.lanes.max[i], block.lanes.sum[i]};
  }

  Part<float> output_lanes_;
};

// A part of a head takes every so many blocks, and sums their shares of the gradients of the keys and values.
class Backward : InLanes {
 public:
  Backward(const Attention& attention, const Ints& grad_strides)
      : InLanes(attention), grad_({batch_, queries_, value_.width, grad_strides}, info(query_.type).name) {}

  Kernel plan() {
    Kernel kernel = new_kernel({output_.slot(), statistics_slot(), grad_.slot()}, head_slots());
    reserve_shared_parts(kernel);
    of_scores_ = reserve_lanes(kernel, kTileKeys);
    grad_lanes_ = reserve_lanes(kernel, value_.width), of_query_lanes_ = reserve_lanes(kernel, query_.width);
    query_rows_ = reserve_rows(kernel, query_.padded), grad_rows_ = reserve_rows(kernel, value_.padded);
    parts_ = std::clamp(std::max(blocks_ / 6, std::min(blocks_, 4 / heads_)), int64_t{1}, ceil_div(kTasks, heads_));
    sum_stride_ = key_.width + value_.width, sums_in_place_ = parts_ == 1 && !key_.format.is_half();
    if (!sums_in_place_) sums_ = {kernel.shared_scratch, {heads_, parts_, keys_, sum_stride_}};
    kernel.body = [*this](const Call& call) { run(call); };
    return kernel;
  }

 private:
  // A part's gradients of the keys and values. The rows from `begun` on are not yet written.
  struct Sums {
    float *keys, *values;
    int64_t key_stride, value_stride, begun;
  };

  Sums sums_of(const Call& call, int64_t task) const {
    if (sums_in_place_) {
      return {static_cast<float*>(buffer(call, kOfKey)) + key_.offset(task),
              static_cast<float*>(buffer(call, kOfValue)) + value_.offset(task), key_.row_stride, value_.row_stride, 0};
    }
    float* own = sums_.in(call.shared_scratch) + task * keys_ * sum_stride_;
    return {own, own + key_.width, sum_stride_, sum_stride_, 0};
  }
  void begin_up_to(int64_t key, Sums& sums) const {
    for (; sums.begun < key; ++sums.begun) {
      std::fill_n(sums.keys + sums.begun * sums.key_stride, key_.width, 0.f);
      std::fill_n(sums.values + sums.begun * sums.value_stride, value_.width, 0.f);
    }
  }
  // The rows that have no sum yet are written, which spares clearing them.
  void add_product(Worker& worker, const simd::ScoreTile& tile, const float* lanes, const float* rows,
                   const FloatHeads& heads, float* sums, int64_t stride, int64_t begun) const {
    const int64_t old = std::min(begun - tile.first_key, tile.keys);
    for (const auto& [first, count] : {std::pair{int64_t{0}, old}, std::pair{old, tile.keys - old}}) {
      if (count == 0) continue;
      multiply(worker, {lanes + first * kBlockQueries, kBlockQueries, 1}, rows, heads.padded, count, tile.queries,
               heads.width, sums + (tile.first_key + first) * stride, stride, first < old);
    }
  }

  void run(const Call& call) const {
    survey_mask(call);
    const int64_t size = keys_ * sum_stride_;
    const double cycles = 2.5 * cycles_for_one_head() / parts_;
    call.parallel_for(heads_ * parts_, cycles, [&](int64_t task, int64_t end, int thread) {
      for (Worker worker{call.local<char>(thread)}; task < end; ++task) {
        Sums sums = sums_of(call, task);
        for (int64_t index = task % parts_; index < blocks_; index += parts_) {
          Block block;
          find_block(call, task / parts_, index, block);
          expect_after(call, task, index, worker);
          run(call, block, sums, worker);
        }
        begin_up_to(keys_, sums);
      }
    });
    if (sums_in_place_) return;
    constexpr int64_t kKeys = 32;
    const int64_t pieces = ceil_div(keys_, kKeys);
    call.parallel_each(heads_ * pieces, kKeys * sum_stride_ * parts_ / 4.0, [&](int64_t task, int) {
      const int64_t head = task / pieces, key = task % pieces * kKeys, keys = std::min(kKeys, keys_ - key);
      float* sums = sums_.in(call.shared_scratch) + head * parts_ * size + key * sum_stride_;
      for (int64_t part = 1; part < parts_; ++part) {
        for (int64_t i = 0; i < keys * sum_stride_; ++i) sums[i] += sums[part * size + i];
      }
      write_sums(call, head, key, keys, sums);
    });
  }

  void expect_after(const Call& call, int64_t task, int64_t index, Worker& worker) const {
    const bool is_last = index + parts_ >= blocks_;
    const int64_t head = task / parts_, next_head = (task + is_last) / parts_;
    const int64_t next = is_last ? (task + 1) % parts_ : index + parts_;
    worker.wanted = worker.fetched = 0;
    expect_queries(worker, buffer(call, kQuery), query_, next_head, next);
    expect_queries(worker, buffer(call, kGrad), grad_, next_head, next);
    expect_queries(worker, buffer(call, kOutput), output_, next_head, next);
    if (parts_ > 1) return;
    expect_keys(worker, buffer(call, kKey), key_, head + 1, index, blocks_);
    expect_keys(worker, buffer(call, kValue), value_, head + 1, index, blocks_);
  }

  void run(const Call& call, Block& block, Sums& sums, Worker& worker) const {
    char* scratch = worker.scratch;
    float *queries = query_rows_.in(scratch), *grads = grad_rows_.in(scratch), *outputs = rows_room_.in(scratch);
    float *of_scores = of_scores_.in(scratch), *of_queries = of_query_lanes_.in(scratch);
    read_rows(buffer(call, kQuery), query_, block, queries);
    read_rows(buffer(call, kGrad), grad_, block, grads);
    read_rows(buffer(call, kOutput), output_, block, outputs);
    to_lanes(block, queries, query_.padded, query_.width, query_lanes_.in(scratch));
    to_lanes(block, grads, value_.padded, value_.width, grad_lanes_.in(scratch));
    loops_.find_mean_grads(grads, outputs, value_.padded, block.count, block.lanes);
    for (int64_t i = 0; i < block.count; ++i) {
      const RowWeights whole = statistics_of(call, block, i);
      block.lanes.max[i] = whole.max, block.lanes.sum[i] = whole.sum;
    }
    if (block.first_key >= block.last_key) std::fill_n(of_queries, query_.width * kBlockQueries, 0.f);
    for_tiles(call, block, worker, [&](const simd::ScoreTile& tile, Matrix keys, Matrix values) {
      multiply_lanes(worker, block, values, grad_lanes_.in(scratch), tile.keys, value_.width, of_scores, false);
      loops_.weigh_tile_grad(tile, block.lanes, of_scores);
      begin_up_to(tile.first_key, sums);
      add_product(worker, tile, tile.scores, grads, value_, sums.values, sums.value_stride, sums.begun);
      add_product(worker, tile, of_scores, queries, key_, sums.keys, sums.key_stride, sums.begun);
      sums.begun = std::max(sums.begun, tile.first_key + tile.keys);
      multiply_lanes(worker, block, transposed(keys), of_scores, key_.width, tile.keys, of_queries,
                     tile.first_key > block.first_key);
    });
    write_lanes(buffer(call, kOfQuery), query_, block, of_queries, scratch);
  }

  void write_sums(const Call& call, int64_t head, int64_t key, int64_t keys, float* sums) const {
    key_.write(key_.rows(buffer(call, kOfKey), key_.offset(head, key), keys), sums, sum_stride_, loops_);
    value_.write(value_.rows(buffer(call, kOfValue), value_.offset(head, key), keys), sums + key_.width, sum_stride_,
                 loops_);
  }

  FloatHeads grad_;
  int64_t parts_, sum_stride_;
  bool sums_in_place_;
  Part<float> of_scores_, grad_lanes_, of_query_lanes_, query_rows_, grad_rows_, sums_;
};

void check(const AttentionShape& shape, size_t strides, size_t wanted) {
  const auto& [batch, group, queries, keys, width, value_width] = shape;
  require(product({product(batch), queries, keys}) > 0 && width > 0 && value_width > 0 && group > 0,
          "attention: every size must be positive");
  require(std::max({queries, keys, group}) < INT32_MAX, "attention: a sequence must be shorter than 2^31");
  require((batch.empty() ? 1 : batch.back()) % group == 0, "attention: the heads must divide into groups");
  require(strides == wanted, "attention: the query, key, value, mask, output and any gradient need strides");
}

}  // namespace

Kernel plan_attention(const AttentionShape& shape, const std::vector<Ints>& strides, const AttentionOptions& options,
                      const AttentionStorage& storage) {
  check(shape, strides.size(), 5);
  const Attention attention(shape, strides, options, storage);
  return attention.has_few_queries() ? FewForward(attention).plan() : Forward(attention).plan();
}

Kernel plan_attention_grad(const AttentionShape& shape, const std::vector<Ints>& strides,
                           const AttentionOptions& options, const AttentionStorage& storage) {
  check(shape, strides.size(), 6);
  return Backward(Attention(shape, strides, options, storage), strides[5]).plan();
}

}  // namespace sporo
