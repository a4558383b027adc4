// A convolution's forward pass and input gradient, as products that read the image in place.
#include "kernels/conv/methods.h"
#include "runtime/machine.h"

namespace sporo::conv {
namespace {

// Rows are target pixels, columns are target channels, and the sum runs over taps and source channels. A task is one
// box of pixels and one block of panels.
class Correlation {
 public:
  Correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue, std::optional<Part<uint8_t>> marks)
      : sweep_(pass.sweep),
        channels_(pass.channels),
        epilogue_(epilogue),
        marks_(marks),
        panels_(routines_, sweep_.taps() * channels_.source_each(), channels_.target_each()),
        block_panels_(even_part(panels_.count, std::max<int64_t>(1, cache_floats() / 2 / panels_.stride()))),
        multiply_(pass.multiply),
        backward_(pass.backward),
        packs_in_task_(channels_.groups == 1 && block_panels_ < panels_.count && sweep_.target_pixels() <= kMostPixels),
        weights_(packs_in_task_ ? kernel.thread_scratch : kernel.shared_scratch,
                 {channels_.groups, packs_in_task_ ? block_panels_ : panels_.count, panels_.depth, panels_.width}),
        source_rows_(kernel.thread_scratch, {kMostPixels}),
        target_rows_(kernel.thread_scratch, {kMostPixels}),
        segments_(kernel.thread_scratch, {sweep_.taps()}) {}

  void operator()(const Call& call) const {
    const simd::Epilogue epilogue = epilogue_.prepare(call);
    call.parallel_each(packs_in_task_ ? 0 : channels_.groups * panels_.count, panels_.stride(),
                       [&](int64_t panel, int) {
                         pack_panel(call, panel, weights_.in(call.shared_scratch) + panel * panels_.stride());
                       });

    // Boxes and blocks change no sum, so they may follow the thread count.
    const int64_t wanted = call.threads == 1 ? 1 : 4 * call.threads;
    const int64_t wanted_boxes =
        ceil_div(wanted, packs_in_task_ ? 4 * panels_.count : ceil_div(panels_.count, block_panels_));
    // Groups take turns over the same cache lines.
    const int64_t fitting =
        channels_.groups > 1 ? cache_floats() / 2 / (channels_.source + channels_.target) : kMostPixels;
    const int64_t pixels = std::min(fitting, ceil_div(sweep_.target_pixels(), wanted_boxes));
    const Boxes boxes(sweep_.target_sizes(), std::clamp(pixels, kFewestPixels, kMostPixels));
    const int64_t block_panels = std::min(block_panels_, ceil_div(panels_.count, ceil_div(wanted, boxes.count())));
    const int64_t blocks = ceil_div(panels_.count, block_panels);
    const int64_t groups_each = ceil_div(channels_.groups, ceil_div(wanted, boxes.count() * blocks));
    const int64_t parts = blocks * ceil_div(channels_.groups, groups_each), tasks = boxes.count() * parts;
    const double cycles =
        channels_.groups * product_cycles(routines_, sweep_.target_pixels(), panels_.depth, channels_.target_each());
    call.parallel_each(tasks, cycles / tasks, [&](int64_t task, int thread) {
      char* scratch = call.local<char>(thread);
      const int64_t group = task % parts / blocks * groups_each, panel = task % blocks * block_panels;
      float* weights =
          packs_in_task_ ? weights_.in(scratch) : weights_.in(call.shared_scratch) + panel * panels_.stride();
      const Block block{group, std::min(channels_.groups, group + groups_each), panel,
                        std::min(block_panels, panels_.count - panel), weights};
      for (int64_t i = 0; packs_in_task_ && i < block.panels; ++i)
        pack_panel(call, panel + i, weights + i * panels_.stride());
      const Box box = boxes[task / parts];
      // The patches share out the fetching of the next block's weights.
      const simd::Upcoming next = weights_after(call, block);
      int64_t done = 0;
      sweep_.for_each_patch(box, [&](const Patch& patch) {
        simd::Upcoming share = next;
        const int64_t first = next.count * done / sweep_.target_pixels();
        done += patch.pixels();
        share.data += first * next.stride, share.count = next.count * done / sweep_.target_pixels() - first;
        run_patch(call, scratch, epilogue, patch, block, share);
      });
    });
  }

 private:
  static constexpr int64_t kFewestPixels = 96, kMostPixels = 2048, kRowsAhead = 12;

  struct Block {
    int64_t first_group, end_group, first_panel, panels;
    const float* weights;  // its first panel in group 0
  };

  // The weight is (output channel, input channel, tap). A panel's rows are (tap, source channel).
  void pack_panel(const Call& call, int64_t panel, float* out) const {
    const int64_t taps = sweep_.taps(), sources = channels_.source_each(), targets = channels_.target_each();
    const int64_t source_stride = backward_ ? targets * taps : taps, target_stride = backward_ ? taps : sources * taps;
    const int64_t column = panel % panels_.count * panels_.width, columns = std::min(panels_.width, targets - column);
    const float* in =
        call.at<const float>(1) + panel / panels_.count * sources * targets * taps + column * target_stride;
    if (taps == 1) return panels_.pack(routines_, {in, source_stride, target_stride}, sources, columns, out);
    if (backward_) out += (taps - 1) * sources * panels_.width;
    for (int64_t source = 0; source < sources; ++source) {
      panels_.pack(routines_, {in + source * source_stride, 1, target_stride}, taps, columns,
                   out + source * panels_.width, backward_ ? -sources : sources);
    }
  }

  simd::Upcoming weights_after(const Call& call, const Block& block) const {
    const int64_t taps = sweep_.taps(), column = (block.first_panel + block.panels) * panels_.width;
    const int64_t columns = std::min(block.panels * panels_.width, channels_.target - column);
    if (!packs_in_task_ || columns <= 0) return {};
    const float* weight = call.at<const float>(1);
    if (backward_) return {weight + column * taps, nullptr, channels_.target * taps, channels_.source, columns * taps};
    return {weight + column * panels_.depth, nullptr, panels_.depth, columns, panels_.depth};
  }

  // Leaves only the marked pixels in the lists, and counts them.
  int64_t keep_marked(const Call& call, char* scratch, int64_t pixels) const {
    int64_t *sources = source_rows_.in(scratch), *targets = target_rows_.in(scratch), kept = 0;
    for (int64_t i = 0; i < pixels; ++i) {
      if (!marks_->in(call.shared_scratch)[targets[i] / channels_.target]) continue;
      sources[kept] = sources[i], targets[kept++] = targets[i];
    }
    return kept;
  }

  void run_patch(const Call& call, char* scratch, const simd::Epilogue& epilogue, const Patch& patch,
                 const Block& block, const simd::Upcoming& upcoming) const {
    const Channels channels = channels_;
    const int64_t sources = channels.source_each(), targets = channels.target_each();
    list_pixels(patch, channels, source_rows_.in(scratch), target_rows_.in(scratch));
    simd::Segment* segments = segments_.in(scratch);
    simd::Product product{};
    product.rows = marks_ ? keep_marked(call, scratch, patch.pixels()) : patch.pixels();
    if (product.rows == 0) return;
    product.a_rows = source_rows_.in(scratch), product.c_rows = target_rows_.in(scratch), product.segments = segments;
    // Taps that are neighbours in both the image and the kernel form one segment.
    const Run& row = patch.runs.back();
    const bool joined = channels.groups == 1 && row.taps > 1 && row.tap_step == 1 && row.tap_gap == 1;
    patch.for_each_tap(joined ? 1 : row.taps, [&](int64_t distance, int64_t tap) {
      segments[product.segment_count++] = {distance * channels.source, tap * sources};
    });
    const int64_t column = block.first_panel * panels_.width;
    product.columns = std::min(block.panels * panels_.width, targets - column);
    product.length = joined ? row.taps * sources : sources;
    product.a_step = 1, product.upcoming[0] = upcoming;
    if (product.segment_count == 1 && channels.groups == 1 && product.rows > kRowsAhead) {
      // With one tap, no pixel has been in the cache before.
      product.upcoming[1] = {call.at<const float>(0), product.a_rows + kRowsAhead, 0, product.rows - kRowsAhead,
                             product.length};
    }
    for (int64_t group = block.first_group; group < block.end_group; ++group) {
      const int64_t channel = group * targets + column;
      product.a = call.at<const float>(0) + group * sources;
      panels_.use_in(product, block.weights + group * panels_.count * panels_.stride());
      product.c = epilogue_.output(call, channel), product.epilogue = moved(epilogue, channel, channel);
      multiply_(product);
    }
  }

  const simd::Routines& routines_ = simd::routines();
  Sweep sweep_;
  Channels channels_;
  Epilogue epilogue_;
  std::optional<Part<uint8_t>> marks_;
  Panels panels_;
  int64_t block_panels_;
  void (*multiply_)(const simd::Product&);
  bool backward_, packs_in_task_;
  Part<float> weights_;
  Part<int64_t> source_rows_, target_rows_;
  Part<simd::Segment> segments_;
};

}  // namespace

Body direct_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue,
                        std::optional<Part<uint8_t>> marks) {
  return Correlation(kernel, pass, epilogue, marks);
}

}  // namespace sporo::conv
