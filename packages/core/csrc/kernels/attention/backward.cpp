// The gradients of the queries, the keys and the values, from weights that are computed again.
#include "kernels/attention/lanes.h"

namespace sporo::attention {
namespace {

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

}  // namespace

Kernel plan_backward(const Attention& attention, const Ints& grad_strides) {
  return Backward(attention, grad_strides).plan();
}

}  // namespace sporo::attention
