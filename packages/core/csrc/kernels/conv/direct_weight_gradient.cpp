// A convolution's weight gradient, as products that read the image in place.
#include "kernels/conv/methods.h"

namespace sporo::conv {
namespace {

// Rows are (input channel, tap), columns are output channels, and the sum runs over pixels. A task is one block of
// the weight over one box of pixels. The boxes follow from the shapes alone, and their sums are added at the end.
class WeightGradient {
 public:
  WeightGradient(Kernel& kernel, const Sweep& sweep, const Channels& channels)
      : sweep_(sweep),
        channels_(channels),
        block_inputs_(std::min(channels.source_each(),
                               even_part(channels.source_each(), (sweep.taps() == 1 ? 4 : 1) * kStripRows, 12))),
        block_outputs_(std::min(round_up(channels.target_each(), routines_.lanes),
                                even_part(channels.target_each(), 128, routines_.panel_width))),
        input_blocks_(ceil_div(channels.source_each(), block_inputs_)),
        output_blocks_(ceil_div(channels.target_each(), block_outputs_)),
        blocks_(channels.groups * input_blocks_ * output_blocks_),
        block_size_(product({block_inputs_, sweep.taps(), block_outputs_})),
        boxes_(sweep.target_sizes(),
               std::max(kFewestPixels, ceil_div(sweep.target_pixels(), ceil_div(kWantedTasks, blocks_)))),
        sums_(kernel.shared_scratch, {boxes_.count(), blocks_, block_size_}),
        packed_grad_(kernel.thread_scratch, {kDepth, round_up(block_outputs_, routines_.panel_width)}),
        packed_image_(kernel.thread_scratch, {kDepth, kStripRows}),
        image_rows_(kernel.thread_scratch, {block_inputs_, sweep.taps()}),
        sum_rows_(kernel.thread_scratch, {block_inputs_, sweep.taps()}),
        segments_(kernel.thread_scratch, {kDepth}) {}

  void operator()(const Call& call) const {
    float* sums = sums_.in(call.shared_scratch);
    const int64_t boxes = boxes_.count(), size = blocks_ * block_size_;
    const double cycles =
        product_cycles(routines_, block_inputs_ * sweep_.taps(), sweep_.target_pixels() / boxes, block_outputs_);
    call.parallel_each(boxes * blocks_, cycles, [&](int64_t task, int thread) {
      const Block block = block_at(task % blocks_, sums + task * block_size_);
      std::fill_n(block.sums, block_size_, 0.f);
      sweep_.for_each_patch(boxes_[task / blocks_],
                            [&](const Patch& patch) { add_patch(call, call.local<char>(thread), block, patch); });
      if (boxes == 1) write(call, block);
    });
    if (boxes == 1) return;
    add_up(call, routines_, sums, boxes, size);
    call.parallel_each(blocks_, block_size_,
                       [&](int64_t index, int) { write(call, block_at(index, sums + index * block_size_)); });
  }

 private:
  static constexpr int64_t kDepth = 256, kFewestPixels = 512, kWantedTasks = 32;

  struct Block {
    int64_t group, input, inputs, output, outputs;  // the channels within the group
    float* sums;                                    // (input, tap, output)
  };

  Block block_at(int64_t index, float* sums) const {
    const int64_t input = index % input_blocks_ * block_inputs_,
                  output = index / input_blocks_ % output_blocks_ * block_outputs_;
    return {index / input_blocks_ / output_blocks_,
            input,
            std::min(block_inputs_, channels_.source_each() - input),
            output,
            std::min(block_outputs_, channels_.target_each() - output),
            sums};
  }

  void write(const Call& call, const Block& block) const {
    const int64_t taps = sweep_.taps(), row = channels_.source_each() * taps;
    float* out = call.at<float>(2) + (block.group * channels_.target_each() + block.output) * row + block.input * taps;
    routines_.transpose(block.sums, block_outputs_, out, row, block.inputs * taps, block.outputs);
  }

  // Collects pieces of lines as segments, packs their gradients, and multiplies whenever enough have come together.
  void add_patch(const Call& call, char* scratch, const Block& block, const Patch& patch) const {
    const int axis = patch.line_axis();
    const Run& line = patch.runs[axis];
    const float* grad = call.at<const float>(0) + block.group * channels_.target_each() + block.output;
    const Panels panels(routines_, kDepth, block.outputs);
    simd::Segment* segments = segments_.in(scratch);
    simd::Product product{};
    product.columns = round_up(block.outputs, routines_.lanes);
    product.a = call.at<const float>(1) + block.group * channels_.source_each() + block.input;
    product.a_step = line.source_step * channels_.source;
    product.segments = segments;
    product.accumulate = true;
    panels.use_in(product, packed_grad_.in(scratch));
    // A narrow gradient is a panel already. Lanes past its channels read the next pixels, and their sums go unused.
    const bool packs = line.target_step != 1 || channels_.target > routines_.panel_width ||
                       (sweep_.target_pixels() - patch.last_target() - 1) * channels_.target < routines_.lanes;
    if (!packs) product.b = grad, product.b_row_stride = channels_.target;
    const auto flush = [&] {
      const bool far_apart = block.inputs >= 24 && channels_.source >= 128 && block.outputs > 2 * routines_.panel_width;
      far_apart ? multiply_copies(scratch, block, patch, product) : multiply_in_place(scratch, block, patch, product);
      product.segment_count = 0;
    };
    for (int64_t start = 0; start < line.count; start += product.length) {
      const int64_t length = product.length = std::min(even_part(line.count, kDepth), line.count - start);
      patch.for_each_line(axis, [&](int64_t source, int64_t target) {
        if ((product.segment_count + 1) * length > kDepth) flush();
        const int64_t row = product.segment_count * length;
        segments[product.segment_count++] = {(source + start * line.source_step) * channels_.source,
                                             packs ? row : target + start};
        if (!packs) return;
        const simd::Matrix rows{grad + (target + start * line.target_step) * channels_.target,
                                line.target_step * channels_.target, 1};
        panels.pack(routines_, rows, length, block.outputs, packed_grad_.in(scratch) + row * panels.width);
      });
      flush();
    }
  }

  void multiply_in_place(char* scratch, const Block& block, const Patch& patch, simd::Product product) const {
    int64_t *image_rows = image_rows_.in(scratch), *sum_rows = sum_rows_.in(scratch);
    patch.for_each_tap([&](int64_t distance, int64_t tap) {
      for (int64_t input = 0; input < block.inputs; ++input, ++product.rows) {
        image_rows[product.rows] = distance * channels_.source + input;
        sum_rows[product.rows] = (input * sweep_.taps() + tap) * block_outputs_;
      }
    });
    product.a_rows = image_rows, product.c = block.sums, product.c_rows = sum_rows;
    routines_.multiply(product);
  }

  // Pixels that lie far apart compete for a few cache sets, so a strip of their channels is copied first.
  void multiply_copies(char* scratch, const Block& block, const Patch& patch, const simd::Product& lines) const {
    const simd::Segment whole{0, 0};
    float* copy = packed_image_.in(scratch);
    simd::Product product = lines;
    product.a = copy, product.a_row_stride = 1, product.a_step = kStripRows;
    product.segments = &whole, product.segment_count = 1, product.length = lines.segment_count * lines.length;
    product.c_row_stride = sweep_.taps() * block_outputs_;
    patch.for_each_tap([&](int64_t distance, int64_t tap) {
      for (int64_t input = 0; input < block.inputs; input += kStripRows) {
        product.rows = std::min(kStripRows, block.inputs - input);
        for (const simd::Segment* line = lines.segments; line != lines.segments + lines.segment_count; ++line) {
          const float* pixels = lines.a + line->a_offset + distance * channels_.source + input;
          routines_.pack({pixels, lines.a_step, 1}, lines.length, product.rows, copy + line->b_row * kStripRows,
                         kStripRows);
        }
        product.c = block.sums + input * product.c_row_stride + tap * block_outputs_;
        routines_.multiply(product);
      }
    });
  }

  const simd::Routines& routines_ = simd::routines();
  Sweep sweep_;
  Channels channels_;
  int64_t block_inputs_, block_outputs_, input_blocks_, output_blocks_, blocks_, block_size_;
  Boxes boxes_;
  Part<float> sums_, packed_grad_, packed_image_;
  Part<int64_t> image_rows_, sum_rows_;
  Part<simd::Segment> segments_;
};

}  // namespace

Body direct_weight_gradient(Kernel& kernel, const Pass& pass) {
  return WeightGradient(kernel, pass.sweep, pass.channels);
}

}  // namespace sporo::conv
