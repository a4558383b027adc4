// The forward pass of writing a token: each key and value is read once for all the queries, along its width.
#include "kernels/attention/attention.h"

namespace sporo::attention {
namespace {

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

}  // namespace

Kernel plan_few_queries(const Attention& attention) { return FewForward(attention).plan(); }

}  // namespace sporo::attention
