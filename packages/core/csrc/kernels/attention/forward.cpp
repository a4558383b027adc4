// The forward pass over blocks of queries. It keeps each query's maximum and sum for the backward pass.
#include "kernels/attention/lanes.h"

namespace sporo::attention {
namespace {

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

}  // namespace

Kernel plan_forward(const Attention& attention) { return Forward(attention).plan(); }

}  // namespace sporo::attention
