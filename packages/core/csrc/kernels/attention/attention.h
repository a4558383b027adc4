// Attention, a block of queries against a tile of keys at a time. The backward pass computes the weights again.
//
// A block has one query in each lane, so keys and values are read as they lie, and a softmax needs no sum across lanes.
// Its queries come from all the heads that share those keys. Too few to fill the lanes have a forward pass of their
// own.
#pragma once

#include <cmath>

#include "kernels/float_format.h"
#include "kernels/kernels.h"
#include "kernels/panels.h"

namespace sporo::attention {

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

Kernel plan_few_queries(const Attention& attention);
Kernel plan_forward(const Attention& attention);
Kernel plan_backward(const Attention& attention, const Ints& grad_strides);

}  // namespace sporo::attention
