// The three passes of a convolution, as products that read the images in place.
#include "kernels/panels.h"
#include "kernels/sweep.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using Direction = Sweep::Direction;

// The channels of the source and of the target of a sweep.
struct Channels {
  int64_t groups, source, target;

  int64_t source_each() const { return source / groups; }
  int64_t target_each() const { return target / groups; }
};

Channels check_channels(int64_t groups, int64_t source, int64_t target) {
  if (groups < 1 || source < 0 || target < 0 || source % groups || target % groups) {
    refuse("conv: " + std::to_string(groups) + " groups do not divide the channels " + to_text({source, target}));
  }
  return {groups, source, target};
}

Slot weight_slot(const Sweep& sweep, const Channels& channels) {
  return slot_of<float>({channels.target, channels.source_each(), sweep.taps()});
}

// The forward pass and the input gradient. Rows are target pixels, columns are target channels, and the sum runs
// over taps and source channels.
class Correlation {
 public:
  Correlation(Kernel& kernel, const Sweep& sweep, const Channels& channels, Direction direction, bool bias, bool relu)
      : sweep_(sweep),
        channels_(channels),
        panels_(routines_, sweep.taps() * channels.source_each(), channels.target_each()),
        backward_(direction == Direction::backward),
        bias_(bias),
        relu_(relu),
        weights_(kernel.shared_scratch, {channels.groups, panels_.count, panels_.depth, panels_.width}),
        source_rows_(kernel.thread_scratch, {kMostPixels}),
        target_rows_(kernel.thread_scratch, {kMostPixels}),
        segments_(kernel.thread_scratch, {sweep.taps()}) {}

  void operator()(const Call& call) const {
    call.parallel_each(channels_.groups * panels_.count, panels_.stride(),
                       [&](int64_t panel, int) { pack_panel(call, panel); });

    // Boxes and blocks change no sum, so they may follow the thread count.
    const int64_t wanted = call.threads == 1 ? 1 : 4 * call.threads;
    int64_t block_panels = even_part(panels_.count, std::max<int64_t>(1, kPackedFloats / panels_.stride()));
    const int64_t wanted_boxes = ceil_div(wanted, ceil_div(panels_.count, block_panels));
    const Boxes boxes(sweep_.target_sizes(),
                      std::clamp(ceil_div(sweep_.target_pixels(), wanted_boxes), kFewestPixels, kMostPixels));
    block_panels = std::min(block_panels, ceil_div(panels_.count, ceil_div(wanted, boxes.count())));
    const int64_t blocks = ceil_div(panels_.count, block_panels), tasks = boxes.count() * blocks;
    const double cycles =
        channels_.groups * product_cycles(routines_, sweep_.target_pixels(), panels_.depth, channels_.target_each());
    call.parallel_each(tasks, cycles / tasks, [&](int64_t task, int thread) {
      sweep_.for_each_patch(boxes[task / blocks], [&](const Patch& patch) {
        run_patch(call, call.local<char>(thread), patch, task % blocks * block_panels, block_panels);
      });
    });
  }

 private:
  static constexpr int64_t kFewestPixels = 96, kMostPixels = 2048;

  // The weight is (output channel, input channel, tap). A panel's rows are (tap, source channel).
  void pack_panel(const Call& call, int64_t panel) const {
    const int64_t taps = sweep_.taps(), sources = channels_.source_each(), targets = channels_.target_each();
    const int64_t source_stride = backward_ ? targets * taps : taps, target_stride = backward_ ? taps : sources * taps;
    const int64_t column = panel % panels_.count * panels_.width, columns = std::min(panels_.width, targets - column);
    const float* in =
        call.at<const float>(1) + panel / panels_.count * sources * targets * taps + column * target_stride;
    float* out = weights_.in(call.shared_scratch) + panel * panels_.stride();
    if (taps == 1) return panels_.pack(routines_, {in, source_stride, target_stride}, sources, columns, out);
    if (backward_) out += (taps - 1) * sources * panels_.width;
    for (int64_t source = 0; source < sources; ++source) {
      panels_.pack(routines_, {in + source * source_stride, 1, target_stride}, taps, columns,
                   out + source * panels_.width, backward_ ? -sources : sources);
    }
  }

  void run_patch(const Call& call, char* scratch, const Patch& patch, int64_t first_panel, int64_t panel_count) const {
    int64_t *source_rows = source_rows_.in(scratch), *target_rows = target_rows_.in(scratch);
    simd::Segment* segments = segments_.in(scratch);
    const int axis = patch.line_axis();
    simd::Product product{};
    product.a_rows = source_rows, product.c_rows = target_rows, product.segments = segments;
    const Run line = patch.runs[axis];
    const Channels channels = channels_;
    const int64_t sources = channels.source_each(), targets = channels.target_each();
    const int64_t source_step = line.source_step * channels.source, target_step = line.target_step * channels.target;
    patch.for_each_line(axis, [&](int64_t source, int64_t target) {
      source *= channels.source, target *= channels.target;
      for (int64_t i = 0; i < line.count; ++i, source += source_step, target += target_step) {
        *source_rows++ = source, *target_rows++ = target;
      }
    });
    // Taps that are neighbours in both the image and the kernel form one segment.
    const Run& row = patch.runs.back();
    const bool joined = channels.groups == 1 && row.taps > 1 && row.tap_step == 1 && row.tap_gap == 1;
    patch.for_each_tap(joined ? 1 : row.taps, [&](int64_t distance, int64_t tap) {
      segments[product.segment_count++] = {distance * channels.source, tap * sources};
    });
    const int64_t column = first_panel * panels_.width;
    product.rows = patch.pixels();
    product.columns = std::min(panel_count * panels_.width, targets - column);
    product.length = joined ? row.taps * sources : sources;
    product.a_step = 1;
    product.relu = relu_;
    for (int64_t group = 0; group < channels.groups; ++group) {
      product.a = call.at<const float>(0) + group * sources;
      panels_.use_in(product,
                     weights_.in(call.shared_scratch) + (group * panels_.count + first_panel) * panels_.stride());
      product.bias = bias_ ? call.at<const float>(2) + group * targets + column : nullptr;
      product.c = call.at<float>(2 + bias_) + group * targets + column;
      routines_.multiply(product);
    }
  }

  const simd::Routines& routines_ = simd::routines();
  Sweep sweep_;
  Channels channels_;
  Panels panels_;
  bool backward_, bias_, relu_;
  Part<float> weights_;
  Part<int64_t> source_rows_, target_rows_;
  Part<simd::Segment> segments_;
};

Kernel plan_correlation(const Sweep& sweep, const Channels& channels, Direction direction, bool bias, bool relu) {
  std::vector<Slot> inputs{slot_of<float>({sweep.source_pixels(), channels.source}), weight_slot(sweep, channels)};
  if (bias) inputs.push_back(slot_of<float>({channels.target}));
  Kernel kernel(inputs, {slot_of<float>({sweep.target_pixels(), channels.target})});
  if (kernel.has_empty_outputs()) return kernel;
  if (inputs[0].bytes == 0) {
    kernel.body = bias_only(sweep.target_pixels(), channels.target, bias, relu);
  } else {
    kernel.body = Correlation(kernel, sweep, channels, direction, bias, relu);
  }
  return kernel;
}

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
    constexpr int64_t kWidth = 256;
    const simd::Reducer sum = routines_.reducer(simd::Reduction::sum, simd::DType::float32);
    call.parallel_each(ceil_div(size, kWidth), boxes * kWidth / 2.0, [&](int64_t strip, int) {
      sum({sums + strip * kWidth, sums + strip * kWidth, boxes, std::min(kWidth, size - strip * kWidth), size, 1, 0});
    });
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

Kernel plan_conv(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups, const Window& window,
                 bool bias, bool relu) {
  const Channels channels = check_channels(groups, in_channels, out_channels);
  return plan_correlation({batch, window, Direction::forward}, channels, Direction::forward, bias, relu);
}

Kernel plan_conv_input_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                            const Window& window) {
  const Channels channels = check_channels(groups, out_channels, in_channels);
  return plan_correlation({batch, window, Direction::backward}, channels, Direction::backward, false, false);
}

Kernel plan_conv_weight_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                             const Window& window) {
  const Channels channels = check_channels(groups, in_channels, out_channels);
  const Sweep sweep(batch, window, Direction::forward);
  const Slot grad = slot_of<float>({sweep.target_pixels(), out_channels}),
             image = slot_of<float>({sweep.source_pixels(), in_channels});
  const Slot weight = weight_slot(sweep, channels);
  Kernel kernel({grad, image}, {weight});
  if (grad.bytes == 0 || image.bytes == 0) {
    kernel.body = bias_only(weight.bytes / sizeof(float), 1, false, false);
  } else {
    kernel.body = WeightGradient(kernel, sweep, channels);
  }
  return kernel;
}

}  // namespace sporo
