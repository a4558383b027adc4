// Convolutions with one channel in each group. Vectors run along the channels, so the weight is turned to (tap,
// channel).
#include "kernels/conv/methods.h"
#include "runtime/machine.h"

namespace sporo::conv {
namespace {

// The tables that list one patch, in a thread's scratch memory.
struct PatchTables {
  int64_t most_pixels;
  Part<int64_t> source_rows, target_rows;
  Part<simd::Segment> taps;

  // The patches of a box share their pixels, so a box fits in the cache.
  PatchTables(Kernel& kernel, const Pass& pass)
      : most_pixels(std::clamp<int64_t>(cache_floats() / 4 / pass.channels.target, 256, 2048)),
        source_rows(kernel.thread_scratch, {most_pixels}),
        target_rows(kernel.thread_scratch, {most_pixels}),
        taps(kernel.thread_scratch, {pass.sweep.most_taps_inside()}) {}

  // Returns the number of taps.
  int64_t fill(char* scratch, const Patch& patch, const Channels& channels) const {
    list_pixels(patch, channels, source_rows.in(scratch), target_rows.in(scratch));
    int64_t count = 0;
    patch.for_each_tap(
        [&](int64_t distance, int64_t tap) { taps.in(scratch)[count++] = {distance * channels.source, tap}; });
    return count;
  }
};

double cycles_of(const simd::Routines& routines, const Pass& pass) {
  return (pass.sweep.taps() + 4.0) * pass.sweep.target_pixels() * ceil_div(pass.channels.target, routines.lanes);
}

}  // namespace

Body depthwise_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue) {
  const simd::Routines& routines = simd::routines();
  const int64_t channels = pass.channels.target, width = round_up(channels, routines.lanes), taps = pass.sweep.taps();
  const Part<float> packed(kernel.shared_scratch, {taps, width}), room(kernel.shared_scratch, {channels, taps});
  const PatchTables tables(kernel, pass);
  return [=, &routines](const Call& call) {
    float* weights = packed.in(call.shared_scratch);
    const float* filters = pass.format.read(call.buffers[1], {0, channels, taps, taps}, room.in(call.shared_scratch));
    routines.pack({filters, 1, taps}, taps, channels, weights + pass.backward * (taps - 1) * width,
                  pass.backward ? -width : width);
    simd::Product shared{};
    shared.columns = channels, shared.a = call.at<const float>(0), shared.b = weights, shared.b_row_stride = width;
    shared.c = epilogue.output(call), shared.epilogue = epilogue.prepare(call);
    const int64_t share = ceil_div(pass.sweep.target_pixels(), call.threads == 1 ? 1 : 2 * call.threads);
    const Boxes boxes(pass.sweep.target_sizes(), std::clamp<int64_t>(share, 16, tables.most_pixels));
    call.parallel_each(boxes.count(), cycles_of(routines, pass) / boxes.count(), [&](int64_t index, int thread) {
      char* scratch = call.local<char>(thread);
      simd::Product product = shared;
      product.a_rows = tables.source_rows.in(scratch), product.c_rows = tables.target_rows.in(scratch);
      product.segments = tables.taps.in(scratch);
      pass.sweep.for_each_patch(boxes[index], [&](const Patch& patch) {
        product.rows = patch.pixels(), product.segment_count = tables.fill(scratch, patch, pass.channels);
        routines.correlate_channels(product, pass.format.type());
      });
    });
  };
}

// Each task sums over some boxes. The tasks follow from the shapes alone, and their sums are added at the end.
Body depthwise_weight_gradient(Kernel& kernel, const Pass& pass) {
  const simd::Routines& routines = simd::routines();
  const int64_t channels = pass.channels.target, width = round_up(channels, routines.lanes), taps = pass.sweep.taps();
  const PatchTables tables(kernel, pass);
  const Boxes boxes(pass.sweep.target_sizes(),
                    std::clamp<int64_t>(pass.sweep.target_pixels() / 32, 64, tables.most_pixels));
  const int64_t boxes_each = std::min<int64_t>(ceil_div(boxes.count(), 64), 8),
                tasks = ceil_div(boxes.count(), boxes_each);
  const Part<float> partials(kernel.shared_scratch, {tasks, taps, width});
  return [=, &routines](const Call& call) {
    float* sums = partials.in(call.shared_scratch);
    call.parallel_each(tasks, cycles_of(routines, pass) / tasks, [&](int64_t task, int thread) {
      char* scratch = call.local<char>(thread);
      simd::TapSums job{};
      job.grad = call.buffers[0], job.grad_rows = tables.target_rows.in(scratch);
      job.image = call.buffers[1], job.image_rows = tables.source_rows.in(scratch);
      job.taps = tables.taps.in(scratch), job.channels = channels, job.type = pass.format.type();
      job.sums = sums + task * taps * width, job.sum_stride = width;
      std::fill_n(job.sums, taps * width, 0.f);
      for (int64_t box = task * boxes_each; box < std::min(boxes.count(), (task + 1) * boxes_each); ++box) {
        pass.sweep.for_each_patch(boxes[box], [&](const Patch& patch) {
          job.pixels = patch.pixels(), job.tap_count = tables.fill(scratch, patch, pass.channels);
          routines.sum_taps(job);
        });
      }
    });
    add_up(call, routines, sums, tasks, taps * width);
    pass.format.store_transposed(call.buffers[2], {0, channels, taps, taps}, sums, width);
  };
}

}  // namespace sporo::conv
