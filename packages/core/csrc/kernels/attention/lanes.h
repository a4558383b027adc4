// What the forward and the backward pass over blocks of queries share.
#pragma once

#include "kernels/attention/attention.h"

namespace sporo::attention {

// What a thread carries from one block to the next.
struct Worker {
  char* scratch;
  int64_t head = -1, copied = 0;    // its copy holds so many of that head's first keys and values
  simd::Upcoming upcoming[5] = {};  // rows of the next block, of which each product fetches one kind
  int wanted = 0, fetched = 0;

  void expect(simd::Upcoming rows) { upcoming[wanted++] = rows; }
};

// "Lanes" are matrices with a column for each query, and "rows" their transposes.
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

}  // namespace sporo::attention
