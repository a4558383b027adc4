// A convolution's weight gradient. Rows are (input channel, tap), columns are output channels, and the sum runs over
// pixels.
#include "kernels/conv/methods.h"
#include "runtime/machine.h"

namespace sporo::conv {
namespace {

using simd::kGranule;

// A task is one block of the weight over one box of pixels. The boxes follow from the shapes alone, and their sums are
// added at the end.
class WeightGradient {
 public:
  WeightGradient(Kernel& kernel, const Pass& pass)
      : sweep_(pass.sweep), channels_(pass.channels), format_(pass.format), multiply_(pass.multiply) {
    const int64_t inputs = channels_.source_each(), outputs = channels_.target_each(), taps = sweep_.taps();
    block_outputs_ = std::min(round_up(outputs, routines_.lanes), even_part(outputs, 256, routines_.panel_width));
    block_inputs_ = std::min(inputs, even_part(inputs, std::max<int64_t>(256 / taps, 4 * kGranule), kGranule));
    // Small groups share cache lines, so a block has several.
    block_groups_ = even_part(channels_.groups, ceil_div(4 * kGranule, std::max(inputs, outputs)));
    input_blocks_ = ceil_div(inputs, block_inputs_), output_blocks_ = ceil_div(outputs, block_outputs_);
    blocks_ = ceil_div(channels_.groups, block_groups_) * input_blocks_ * output_blocks_;
    group_size_ = product({block_inputs_, taps, block_outputs_});
    block_size_ = product({block_groups_, group_size_});
    box_pixels_ =
        std::clamp(ceil_div(sweep_.target_pixels(), ceil_div(kWantedTasks, blocks_)), kFewestPixels, kMostPixels);
    // Pixels that lie far apart compete for a few cache sets. A copy pays if it is read several times.
    copies_image_ = inputs >= kGranule && channels_.source > 2 * kGranule && outputs > routines_.lanes;
    const int64_t boxes = Boxes(sweep_.target_sizes(), box_pixels_).count();
    sums_ = {boxes > 1 ? kernel.shared_scratch : kernel.thread_scratch, {boxes, boxes > 1 ? blocks_ : 1, block_size_}};
    packed_grad_ = {kernel.thread_scratch, {kPaddedDepth, round_up(block_outputs_, routines_.panel_width)}};
    packed_image_ = {kernel.thread_scratch, {kPaddedDepth, round_up(block_inputs_, kGranule)}};
    image_rows_ = {kernel.thread_scratch, {block_inputs_, taps}};
    sum_rows_ = {kernel.thread_scratch, {block_inputs_, taps}};
  }

  void operator()(const Call& call) const {
    const Boxes boxes(sweep_.target_sizes(), box_pixels_);
    const double cycles = product_cycles(routines_, block_groups_ * block_inputs_ * sweep_.taps(),
                                         sweep_.target_pixels() / boxes.count(), block_outputs_);
    call.parallel_each(boxes.count() * blocks_, cycles, [&](int64_t task, int thread) {
      char* scratch = call.local<char>(thread);
      const Block block = block_at(
          task % blocks_, boxes.count() > 1 ? sums_.in(call.shared_scratch) + task * block_size_ : sums_.in(scratch));
      std::fill_n(block.sums, block_size_, 0.f);
      sweep_.for_each_patch(boxes[task / blocks_], [&](const Patch& patch) { add_patch(call, scratch, block, patch); });
      if (boxes.count() == 1) write(call, block);
    });
    if (boxes.count() == 1) return;
    float* sums = sums_.in(call.shared_scratch);
    add_up(call, routines_, sums, boxes.count(), blocks_ * block_size_);
    call.parallel_each(blocks_, block_size_,
                       [&](int64_t index, int) { write(call, block_at(index, sums + index * block_size_)); });
  }

 private:
  // Of one product. A granule of the image and a panel of the gradient fit the first-level cache together.
  static constexpr int64_t kDepth = 192, kPaddedDepth = kDepth + 1;
  static constexpr int64_t kFewestPixels = 1024, kMostPixels = 256 * kDepth, kWantedTasks = 32;

  struct Block {
    int64_t group, groups, input, inputs, output, outputs;  // the channels are those within each group
    float* sums;                                            // (group, input, tap, output)
  };

  // Pixels of a patch that are multiplied together: pieces of lines, all of one length.
  struct Chunk {
    int64_t line_count = 0, length = 0, image_step = 0, grad_step = 0;
    simd::Segment lines[kDepth];          // where each starts in the image, and its row in the packed gradient
    int64_t image[kDepth], grad[kDepth];  // where each pixel is

    bool is_packed = true;  // otherwise the gradient is read in place, and no pixel is listed

    int64_t pixels() const { return line_count * length; }

    void add_line(int64_t image_offset, int64_t grad_offset) {
      if (!is_packed) return void(lines[line_count++] = {image_offset, grad_offset / grad_step});
      const int64_t first = pixels();
      lines[line_count++] = {image_offset, first};
      for (int64_t i = 0; i < length; ++i) {
        image[first + i] = image_offset + i * image_step, grad[first + i] = grad_offset + i * grad_step;
      }
    }
  };

  Block block_at(int64_t index, float* sums) const {
    const int64_t input = index % input_blocks_ * block_inputs_,
                  output = index / input_blocks_ % output_blocks_ * block_outputs_;
    const int64_t group = index / input_blocks_ / output_blocks_ * block_groups_;
    return {group,  std::min(block_groups_, channels_.groups - group),
            input,  std::min(block_inputs_, channels_.source_each() - input),
            output, std::min(block_outputs_, channels_.target_each() - output),
            sums};
  }

  void write(const Call& call, const Block& block) const {
    const int64_t taps = sweep_.taps(), row = channels_.source_each() * taps;
    for (int64_t i = 0; i < block.groups; ++i) {
      const int64_t first = ((block.group + i) * channels_.target_each() + block.output) * row + block.input * taps;
      format_.store_transposed(call.buffers[2], {first, block.outputs, block.inputs * taps, row},
                               block.sums + i * group_size_, block_outputs_);
    }
  }

  void add_patch(const Call& call, char* scratch, const Block& block, const Patch& patch) const {
    int64_t *image_rows = image_rows_.in(scratch), *sum_rows = sum_rows_.in(scratch), rows = 0;
    patch.for_each_tap([&](int64_t distance, int64_t tap) {
      for (int64_t input = 0; input < (copies_image_ ? 1 : block.inputs); ++input, ++rows) {
        image_rows[rows] = distance * channels_.source + input;
        sum_rows[rows] = (input * sweep_.taps() + tap) * block_outputs_;
      }
    });
    if (rows == 0) return;
    const int axis = patch.line_axis();
    const Run& line = patch.runs[axis];
    Chunk chunk;
    chunk.image_step = line.source_step * channels_.source, chunk.grad_step = line.target_step * channels_.target;
    // A narrow gradient is a panel already. Lanes past its channels read the next pixels, and their sums go unused.
    chunk.is_packed = copies_image_ || line.target_step != 1 || channels_.target > routines_.panel_width ||
                      (sweep_.target_pixels() - patch.last_target() - 1) * channels_.target < routines_.lanes;
    for (int64_t start = 0; start < line.count; start += chunk.length) {
      chunk.length = std::min(even_part(line.count, kDepth), line.count - start);
      const int64_t most_lines = even_part(patch.pixels() / line.count, kDepth / chunk.length);
      patch.for_each_line(axis, [&](int64_t source, int64_t target) {
        if (chunk.line_count == most_lines) add_chunk(call, scratch, block, rows, chunk);
        chunk.add_line(source * channels_.source + start * chunk.image_step,
                       target * channels_.target + start * chunk.grad_step);
      });
      add_chunk(call, scratch, block, rows, chunk);
    }
  }

  // Empties the chunk. The row tables have `rows` entries: one for each tap if the image is copied.
  void add_chunk(const Call& call, char* scratch, const Block& block, int64_t rows, Chunk& chunk) const {
    const Panels panels(routines_, kPaddedDepth, block.outputs);
    float *grads = packed_grad_.in(scratch), *copy = packed_image_.in(scratch);
    const simd::Segment whole{0, 0};
    simd::Product product{};
    product.columns = round_up(block.outputs, routines_.lanes), product.accumulate = true;
    panels.use_in(product, grads);
    for (int64_t i = 0; i < block.groups; ++i) {
      const float* grad = call.at<const float>(0) + (block.group + i) * channels_.target_each() + block.output;
      const float* image = call.at<const float>(1) + (block.group + i) * channels_.source_each() + block.input;
      float* sums = block.sums + i * group_size_;
      if (chunk.is_packed) {
        routines_.gather({grad, chunk.grad, 0, chunk.pixels(), block.outputs, grads, panels.width, panels.stride()});
      } else {
        product.b = grad, product.b_row_stride = channels_.target;
      }
      if (!copies_image_) {
        product.rows = rows, product.a = image, product.a_rows = image_rows_.in(scratch),
        product.a_step = chunk.image_step;
        product.segments = chunk.lines, product.segment_count = chunk.line_count, product.length = chunk.length;
        product.c = sums, product.c_rows = sum_rows_.in(scratch);
        multiply_(product);
        continue;
      }
      product.a_row_stride = 1, product.a_step = kGranule, product.c_row_stride = sweep_.taps() * block_outputs_;
      product.segments = &whole, product.segment_count = 1, product.length = chunk.pixels();
      for (int64_t tap = 0; tap < rows; ++tap) {
        routines_.gather({image + image_rows_.in(scratch)[tap], chunk.image, 0, chunk.pixels(), block.inputs, copy,
                          kGranule, kPaddedDepth * kGranule});
        for (int64_t input = 0; input < block.inputs; input += kGranule) {
          product.rows = std::min(kGranule, block.inputs - input), product.a = copy + input * kPaddedDepth;
          product.c = sums + sum_rows_.in(scratch)[tap] + input * product.c_row_stride;
          multiply_(product);
        }
      }
    }
    chunk.line_count = 0;
  }

  const simd::Routines& routines_ = simd::routines();
  Sweep sweep_;
  Channels channels_;
  FloatFormat format_;
  void (*multiply_)(const simd::Product&);
  int64_t block_groups_, block_inputs_, block_outputs_, input_blocks_, output_blocks_, blocks_;
  int64_t group_size_, block_size_, box_pixels_;
  bool copies_image_;
  Part<float> sums_, packed_grad_, packed_image_;
  Part<int64_t> image_rows_, sum_rows_;
};

}  // namespace

Body direct_weight_gradient(Kernel& kernel, const Pass& pass) { return WeightGradient(kernel, pass); }

}  // namespace sporo::conv
