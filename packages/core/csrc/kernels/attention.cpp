// Attention, a block of queries against a tile of keys at a time. The backward pass computes the weights again.
#include <cmath>

#include "kernels/kernels.h"
#include "kernels/panels.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::Matrix;
using simd::RowWeights;

constexpr int64_t kMostKeys = 256, kMostQueries = 72;

enum Operand { kQuery, kKey, kValue, kMask, kState, kOutput, kStatistics };

// Where the rows of each head are. The items of a row are adjacent.
class Heads {
 public:
  Heads() = default;
  Heads(const Ints& batch, int64_t rows, int64_t width, const Ints& strides)
      : rows(rows), width(width), batch_(batch), strides_(strides) {
    require(strides.size() == batch.size() + 1, "attention: an operand needs a stride for each axis but the last");
    Ints shape = batch, all_strides = strides;
    shape.insert(shape.end(), {rows, width}), all_strides.push_back(1);
    span = span_of(shape, all_strides), row_stride = strides.back();
  }

  int64_t offset(int64_t head, int64_t row) const {
    int64_t total = row * row_stride;
    for (size_t axis = batch_.size(); axis-- > 0; head /= batch_[axis]) total += head % batch_[axis] * strides_[axis];
    return total;
  }
  Slot slot() const { return slot_of<float>({span}); }

  int64_t rows = 0, width = 0, span = 0, row_stride = 0;

 private:
  Ints batch_, strides_;
};

// Some queries and some keys of one head.
struct Block {
  int64_t head, query, queries, key, keys;
};

// What both passes share. Blocks follow from the shapes alone, so the thread count changes no sum.
class Attention {
 public:
  Attention(const AttentionShape& shape, const std::vector<Ints>& strides, const AttentionOptions& options) {
    std::tie(batch_, queries_, keys_, width_, value_width_) = shape;
    const auto& [mask, is_causal, scale, dropout] = options;
    require(product({product(batch_), queries_, keys_}) > 0 && width_ > 0 && value_width_ > 0,
            "attention: every size must be positive");
    require(strides.size() >= 5, "attention: the query, key, value, mask and output need strides");
    require(!mask || mask == "bool" || mask == "float32", "attention: a mask is \"bool\", \"float32\" or None");
    require(dropout >= 0 && dropout <= 1, "attention: dropout must be in [0, 1]");
    heads_ = product(batch_);
    query_ = {batch_, queries_, width_, strides[0]}, key_ = {batch_, keys_, width_, strides[1]};
    value_ = {batch_, keys_, value_width_, strides[2]}, output_ = {batch_, queries_, value_width_, strides[4]};
    if (mask) mask_ = {batch_, queries_, keys_, strides[3]};
    mask_bytes_ = !mask ? 0 : mask == "bool" ? 1 : 4;
    is_causal_ = is_causal, drops_ = dropout > 0;
    scale_ = static_cast<float>(scale), keep_ = static_cast<float>(1 - dropout);
    gain_ = dropout < 1 ? static_cast<float>(1 / (1 - dropout)) : 0;
    // Where keys may be hidden, lower blocks skip more of them.
    block_queries_ = even_part(queries_, mask || is_causal ? kMostQueries / 2 : kMostQueries, 6);
    tile_keys_ = even_part(keys_, kMostKeys, routines_.panel_width);
    blocks_ = ceil_div(queries_, block_queries_), tiles_ = ceil_div(keys_, tile_keys_);
    score_stride_ = tile_keys_ + simd::kGranule;
  }

 protected:
  std::vector<Slot> operand_slots() const {
    return {query_.slot(), key_.slot(), value_.slot(), slot_of(std::max(mask_bytes_, 1), {mask_.span}),
            slot_of<int64_t>({drops_ ? 2 : 0})};
  }
  Slot statistics_slot() const { return slot_of<float>({heads_, queries_, 2}); }

  Part<float> reserve_panels(Kernel& kernel, int64_t rows, int64_t columns) const {
    return {kernel.thread_scratch, {rows | 1, round_up(columns, routines_.panel_width)}};
  }
  Part<float> reserve_scores(Kernel& kernel) const { return {kernel.thread_scratch, {block_queries_, score_stride_}}; }

  void reserve_shared_parts(Kernel& kernel) {
    scores_ = reserve_scores(kernel);
    random_ = {kernel.thread_scratch, {score_stride_ + 4}};
    key_columns_ = reserve_panels(kernel, width_, tile_keys_);
  }

  double cycles_for_one_head() const {
    return product_cycles(routines_, queries_ + 8, width_ + value_width_ + 32, keys_);
  }

  // A product with a packed B, of which later calls may use fewer rows or columns.
  simd::Product packed(Matrix b, int64_t rows, int64_t columns, float* home) const {
    const Panels panels(routines_, rows | 1, columns);
    panels.pack(routines_, b, rows, columns, home);
    simd::Product product{};
    panels.use_in(product, home);
    return product;
  }

  void multiply(Matrix a, simd::Product product, int64_t rows, int64_t depth, int64_t columns, float* c,
                int64_t c_stride, bool accumulate) const {
    const simd::Segment whole{0, 0};
    product.a = a.data, product.a_row_stride = a.row_stride, product.a_step = a.column_stride;
    product.rows = rows, product.length = depth, product.columns = columns;
    product.segments = &whole, product.segment_count = 1;
    product.c = c, product.c_row_stride = c_stride, product.accumulate = accumulate;
    routines_.multiply(product);
  }

  static Matrix rows_of(const Call& call, int buffer, const Heads& heads, int64_t head, int64_t row) {
    return {call.at<const float>(buffer) + heads.offset(head, row), heads.row_stride, 1};
  }
  // A block's share of the next head's first rows. Rows this far apart are not prefetched by the hardware.
  simd::Upcoming soon(const Call& call, int buffer, const Heads& heads, const Block& block) const {
    if (block.head + 1 == heads_ || block.key > 0) return {};
    const int64_t rows = std::min(heads.rows, kMostKeys), first = rows * block.query / queries_;
    return {call.at<const float>(buffer) + heads.offset(block.head + 1, first), nullptr, heads.row_stride,
            rows * (block.query + block.queries) / queries_ - first, heads.width};
  }
  static simd::Product fetching(simd::Product product, simd::Upcoming first, simd::Upcoming second) {
    product.upcoming[0] = first, product.upcoming[1] = second;
    return product;
  }

  static Matrix transposed(Matrix matrix) { return {matrix.data, matrix.column_stride, matrix.row_stride}; }

  static void clear(float* rows, int64_t stride, int64_t count, int64_t width) {
    for (int64_t i = 0; i < count; ++i) std::fill_n(rows + i * stride, width, 0.f);
  }

  int64_t keys_in(int64_t tile) const { return std::min(tile_keys_, keys_ - tile * tile_keys_); }

  // Leaves out the last keys of the tile if none of the queries sees them.
  Block block_at(const Call& call, int64_t head, int64_t index, int64_t tile) const {
    const int64_t query = index * block_queries_, key = tile * tile_keys_;
    Block block{head, query, std::min(block_queries_, queries_ - query), key, keys_in(tile)};
    if (is_causal_) block.keys = std::clamp<int64_t>(query + block.queries - key, 0, block.keys);
    if (mask_bytes_ == 1) block.keys = seen<uint8_t>(call, block, [](uint8_t hidden) { return !hidden; });
    if (mask_bytes_ == 4) block.keys = seen<float>(call, block, [](float added) { return added != -INFINITY; });
    return block;
  }

  // Computes a block's scores, and calls body(i, row) for each of its queries.
  template <class Body>
  void for_scores(const Call& call, const Block& block, const simd::Product& key_columns, char* scratch,
                  const Body& body) const {
    float* scores = scores_.in(scratch);
    const simd::Product product =
        fetching(key_columns, soon(call, kQuery, query_, block), soon(call, kKey, key_, block));
    multiply(rows_of(call, kQuery, query_, block.head, block.query), product, block.queries, width_, block.keys, scores,
             score_stride_, false);
    const int64_t first_mask = mask_.offset(block.head, block.query) + block.key;
    for (int64_t i = 0; i < block.queries; ++i) {
      simd::ScoreRow row{scores + i * score_stride_, block.keys, block.keys, scale_, {}, {}, {}, keep_, gain_};
      if (is_causal_) row.visible = std::clamp<int64_t>(block.query + i + 1 - block.key, 0, block.keys);
      if (mask_bytes_ == 1) row.hidden = call.at<const uint8_t>(kMask) + first_mask + i * mask_.row_stride;
      if (mask_bytes_ == 4) row.added = call.at<const float>(kMask) + first_mask + i * mask_.row_stride;
      if (drops_) {
        const uint64_t* state = call.at<const uint64_t>(kState);
        const int64_t item = (block.head * queries_ + block.query + i) * keys_ + block.key;
        routines_.philox(state[0], state[1], item / 4, ceil_div(item % 4 + block.keys, 4), random_.in(scratch));
        row.random = random_.in(scratch) + item % 4;
      }
      body(i, row);
    }
  }

  const simd::Routines& routines_ = simd::routines();
  Ints batch_;
  int64_t heads_, queries_, keys_, width_, value_width_;
  int64_t block_queries_, blocks_, tile_keys_, tiles_, score_stride_;
  Heads query_, key_, value_, output_;
  Part<float> scores_, key_columns_;

 private:
  template <class T, class Shows>
  int64_t seen(const Call& call, const Block& block, Shows shows) const {
    const T* first = call.at<const T>(kMask) + mask_.offset(block.head, block.query) + block.key;
    int64_t count = 0;
    for (int64_t i = mask_.row_stride ? block.queries : 1; i-- > 0 && count < block.keys;) {
      const T* row = first + i * mask_.row_stride;
      uint8_t sees_more = 0;
      for (int64_t j = count; j < block.keys; ++j) sees_more |= shows(row[j]);
      if (!sees_more) continue;
      for (count = block.keys; count > 0 && !shows(row[count - 1]);) --count;
    }
    return count;
  }

  Heads mask_;
  int mask_bytes_;
  bool is_causal_, drops_;
  float scale_, keep_, gain_;
  Part<float> random_;
};

class Forward : Attention {
 public:
  using Attention::Attention;

  Kernel plan() {
    Kernel kernel(operand_slots(), {output_.slot(), statistics_slot()});
    reserve_shared_parts(kernel);
    value_rows_ = reserve_panels(kernel, tile_keys_, value_width_);
    kernel.body = [*this](const Call& call) {
      // Each part of a head packs the keys and values again.
      const int64_t parts = call.threads == 1 ? 1 : std::min(blocks_, ceil_div(4 * call.threads, heads_));
      call.parallel_each(heads_ * parts, cycles_for_one_head() / parts, [&](int64_t task, int thread) {
        run(call, task / parts, task % parts, parts, call.local<char>(thread));
      });
    };
    return kernel;
  }

 private:
  // A part takes every so many blocks, which is fair under a causal mask too.
  void run(const Call& call, int64_t head, int64_t part, int64_t parts, char* scratch) const {
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      const int64_t key = tile * tile_keys_, keys = keys_in(tile);
      const simd::Product key_columns =
          packed(transposed(rows_of(call, kKey, key_, head, key)), width_, keys, key_columns_.in(scratch));
      const simd::Product values =
          packed(rows_of(call, kValue, value_, head, key), keys, value_width_, value_rows_.in(scratch));
      for (int64_t index = part; index < blocks_; index += parts) {
        const Block block = block_at(call, head, index, tile);
        float* out = call.at<float>(kOutput) + output_.offset(head, block.query);
        RowWeights* weights = call.at<RowWeights>(kStatistics) + head * queries_ + block.query;
        if (tile == 0) std::fill_n(weights, block.queries, RowWeights{});
        if (block.keys) {
          for_scores(call, block, key_columns, scratch, [&](int64_t i, const simd::ScoreRow& row) {
            const float shrink = routines_.weigh_scores(row, weights[i]);
            if (shrink != 1) scale_row(out, i, shrink);
          });
          const simd::Product product =
              fetching(values, soon(call, kValue, value_, block), soon(call, kOutput, output_, block));
          multiply({scores_.in(scratch), score_stride_, 1}, product, block.queries, block.keys, value_width_, out,
                   output_.row_stride, tile > 0);
        } else if (tile == 0) {
          clear(out, output_.row_stride, block.queries, value_width_);
        }
        for (int64_t i = 0; tile == tiles_ - 1 && i < block.queries; ++i) {
          if (weights[i].sum != 0) scale_row(out, i, 1 / weights[i].sum);
        }
      }
    }
  }

  void scale_row(float* out, int64_t i, float factor) const {
    float* row = out + i * output_.row_stride;
    routines_.shift_and_scale(row, value_width_, 0, factor, 0, row);
  }

  Part<float> value_rows_;
};

class Backward : Attention {
 public:
  using Attention::Attention;

  Kernel plan(const Ints& grad_strides) {
    grad_ = {batch_, queries_, value_width_, grad_strides};
    std::vector<Slot> inputs = operand_slots();
    inputs.insert(inputs.end(), {output_.slot(), statistics_slot(), grad_.slot()});
    Kernel kernel(inputs, {query_.slot(), key_.slot(), value_.slot()});
    reserve_shared_parts(kernel);
    of_scores_ = reserve_scores(kernel);
    value_columns_ = reserve_panels(kernel, value_width_, tile_keys_);
    key_rows_ = reserve_panels(kernel, tile_keys_, width_);
    query_rows_ = reserve_panels(kernel, block_queries_, width_);
    grad_rows_ = reserve_panels(kernel, block_queries_, value_width_);
    kernel.body = [*this](const Call& call) { run(call); };
    return kernel;
  }

 private:
  enum { kGrad = kStatistics + 1, kOfQuery, kOfKey, kOfValue };

  // The blocks first, first + step, ... against one tile, and the gradients that are wanted of them.
  struct Task {
    int64_t head, tile, first, step;
    bool of_queries, of_keys;
  };

  // With too few heads for the threads, some tasks own a tile of keys and others some blocks of queries. Both compute
  // the weights, which costs seven products in place of five, but every sum keeps its order.
  void run(const Call& call) const {
    const double cycles = 2.5 * cycles_for_one_head();
    const bool splits = 2 * heads_ <= call.threads && tiles_ * blocks_ > 1;
    const int64_t parts = splits ? std::min<int64_t>(blocks_, call.threads / heads_) : 1;
    const int64_t each = splits ? tiles_ + parts : 1;
    call.parallel_each(heads_ * each, cycles / each, [&](int64_t task, int thread) {
      const int64_t head = task / each, part = task % each;
      char* scratch = call.local<char>(thread);
      if (part >= parts) return run(call, {head, part - parts, 0, 1, false, true}, scratch);
      for (int64_t tile = 0; tile < tiles_; ++tile) run(call, {head, tile, part, parts, true, !splits}, scratch);
    });
  }

  void run(const Call& call, const Task& task, char* scratch) const {
    const int64_t head = task.head, key = task.tile * tile_keys_, keys = keys_in(task.tile);
    const Matrix tile = rows_of(call, kKey, key_, head, key);
    const simd::Product key_columns = packed(transposed(tile), width_, keys, key_columns_.in(scratch));
    const simd::Product key_rows = packed(tile, keys, width_, key_rows_.in(scratch));
    const simd::Product value_columns =
        packed(transposed(rows_of(call, kValue, value_, head, key)), value_width_, keys, value_columns_.in(scratch));
    float* of_keys = call.at<float>(kOfKey) + key_.offset(head, key);
    float* of_values = call.at<float>(kOfValue) + value_.offset(head, key);
    if (task.of_keys)
      clear(of_keys, key_.row_stride, keys, width_), clear(of_values, value_.row_stride, keys, value_width_);

    for (int64_t index = task.first; index < blocks_; index += task.step) {
      const Block block = block_at(call, head, index, task.tile);
      float* of_queries = call.at<float>(kOfQuery) + query_.offset(head, block.query);
      if (!block.keys) {
        if (task.of_queries && task.tile == 0) clear(of_queries, query_.row_stride, block.queries, width_);
        continue;
      }
      weigh(call, block, key_columns, value_columns, scratch);
      const Matrix weights{scores_.in(scratch), score_stride_, 1}, of_scores{of_scores_.in(scratch), score_stride_, 1};
      if (task.of_queries) {
        const simd::Product product =
            fetching(key_rows, soon(call, kOutput, output_, block), soon(call, kOfQuery, query_, block));
        multiply(of_scores, product, block.queries, block.keys, width_, of_queries, query_.row_stride, task.tile > 0);
      }
      if (!task.of_keys) continue;
      simd::Product queries =
          packed(rows_of(call, kQuery, query_, head, block.query), block.queries, width_, query_rows_.in(scratch));
      simd::Product grads =
          packed(rows_of(call, kGrad, grad_, head, block.query), block.queries, value_width_, grad_rows_.in(scratch));
      queries.upcoming[0] = soon(call, kOfKey, key_, block), grads.upcoming[0] = soon(call, kOfValue, value_, block);
      multiply(transposed(of_scores), queries, block.keys, block.queries, width_, of_keys, key_.row_stride, true);
      multiply(transposed(weights), grads, block.keys, block.queries, value_width_, of_values, value_.row_stride, true);
    }
  }

  // Leaves a block's weights and the gradient of its scores in the scratch memory.
  void weigh(const Call& call, const Block& block, const simd::Product& key_columns, const simd::Product& value_columns,
             char* scratch) const {
    const Matrix grads = rows_of(call, kGrad, grad_, block.head, block.query);
    const Matrix outputs = rows_of(call, kOutput, output_, block.head, block.query);
    const RowWeights* weights = call.at<const RowWeights>(kStatistics) + block.head * queries_ + block.query;
    float* of_scores = of_scores_.in(scratch);
    const simd::Product product =
        fetching(value_columns, soon(call, kValue, value_, block), soon(call, kGrad, grad_, block));
    multiply(grads, product, block.queries, value_width_, block.keys, of_scores, score_stride_, false);
    for_scores(call, block, key_columns, scratch, [&](int64_t i, const simd::ScoreRow& row) {
      float mean_grad;  // of the row's weights, weighted by themselves
      routines_.dot_rows(grads.data + i * grads.row_stride, 0, 1, outputs.data + i * outputs.row_stride, value_width_,
                         &mean_grad);
      routines_.weigh_scores_grad(row, weights[i], mean_grad, of_scores + i * score_stride_);
    });
  }

  Heads grad_;
  Part<float> of_scores_, value_columns_, key_rows_, query_rows_, grad_rows_;
};

// The same kernel for a query, key and value that are `spacing` items apart in one buffer, as are their gradients.
Kernel with_one_buffer(const Kernel& apart, std::optional<int64_t> spacing, bool is_backward) {
  if (!spacing) return apart;
  const int64_t bytes = slot_of<float>({*spacing}).bytes, inputs = apart.input_count;
  const auto slots = apart.slots.begin();
  Slot joined;
  for (int i = 0; i < 3; ++i) joined.include({i * bytes + slots[i].bytes, slots[i].alignment});
  std::vector<Slot> operands{joined};
  operands.insert(operands.end(), slots + kMask, slots + inputs);
  Kernel kernel(operands, is_backward ? std::vector{joined} : std::vector(slots + inputs, apart.slots.end()));
  kernel.thread_scratch = apart.thread_scratch;
  kernel.body = [=](const Call& call) {
    void* buffers[16];
    std::copy(call.buffers + 1, call.buffers + inputs - 2 + (is_backward ? 0 : 2), buffers + kMask);
    for (int i = 0; i < 3; ++i) {
      buffers[i] = call.at<char>(0) + i * bytes;
      if (is_backward) buffers[inputs + i] = call.at<char>(inputs - 2) + i * bytes;
    }
    Call inner = call;
    inner.buffers = buffers;
    apart.body(inner);
  };
  return kernel;
}

}  // namespace

Kernel plan_attention(const AttentionShape& shape, const std::vector<Ints>& strides, const AttentionOptions& options,
                      std::optional<int64_t> spacing) {
  return with_one_buffer(Forward(shape, strides, options).plan(), spacing, false);
}

Kernel plan_attention_grad(const AttentionShape& shape, const std::vector<Ints>& strides,
                           const AttentionOptions& options, std::optional<int64_t> spacing) {
  require(strides.size() == 6, "attention_grad: the output's gradient needs strides too");
  return with_one_buffer(Backward(shape, strides, options).plan(strides[5]), spacing, true);
}

}  // namespace sporo
