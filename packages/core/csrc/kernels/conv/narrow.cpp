// A target with too few channels to fill a vector, such as an RGB image. A first convolution, which does not slide
// along the last axis, gives each tap of that axis its own channels. A second step slides, and only adds those up.
#include "kernels/conv/methods.h"

namespace sporo::conv {
namespace {

constexpr int64_t kMostPixels = 2048;

// The same pass, but with a kernel of one tap on either the last axis or all the others.
Pass slide_only(const Pass& pass, bool last_axis, const Channels& channels) {
  Window window = pass.window;
  auto& [input, output, kernel, stride, dilation, padding] = window;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if ((axis + 1 == input.size()) == last_axis) continue;
    // The last axis is still the source's in the first step, and the others are already the target's in the second.
    input[axis] = output[axis] = pass.backward == last_axis ? input[axis] : output[axis];
    kernel[axis] = stride[axis] = dilation[axis] = 1, padding[axis] = 0;
  }
  const Sweep::Direction direction = pass.backward ? Sweep::Direction::backward : Sweep::Direction::forward;
  return {window,   pass.backward, {pass.sweep.target_sizes()[0], window, direction},
          channels, pass.format,   pass.multiply};
}

// Moves the last axis of the weight next to the target's channels, in the order of the sweep.
void spread_taps(const Pass& pass, const float* weight, float* out) {
  const int64_t taps = std::get<2>(pass.window).back(), others = pass.sweep.taps() / taps;
  const int64_t outer = pass.backward ? pass.channels.source : 1;
  const int64_t inner = pass.channels.target * others * (pass.backward ? 1 : pass.channels.source);
  for (int64_t i = 0; i < outer; ++i, weight += inner * taps) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t j = 0; j < inner; ++j) *out++ = weight[j * taps + (pass.backward ? taps - 1 - tap : tap)];
    }
  }
}

}  // namespace

bool is_narrow(const Pass& pass) {
  const int64_t taps = std::get<2>(pass.window).back(), stride = std::get<3>(pass.window).back();
  const int64_t depth = pass.channels.source * (pass.sweep.taps() / taps), lanes = simd::routines().lanes;
  // Forward, a stride would leave most of the first step unused.
  return pass.channels.groups == 1 && 4 * pass.channels.target <= 3 * lanes && taps > 1 && taps <= 16 &&
         depth >= 12 * pass.channels.target && (pass.backward || stride == 1);
}

Body narrow_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue) {
  const simd::Routines& routines = simd::routines();
  const int64_t channels = pass.channels.target, taps = std::get<2>(pass.window).back();
  const Pass first = slide_only(pass, false, {1, pass.channels.source, taps * channels});
  const Pass second = slide_only(pass, true, {1, taps * channels, channels});
  Kernel spreading({kernel.slots[0], kernel.slots[1]}, {slot_of<float>({first.sweep.target_pixels(), taps, channels})});
  const Body spread = direct_correlation(spreading, first, Epilogue(spreading, {}, taps * channels));
  const Part<char> its_scratch(kernel.shared_scratch, {spreading.shared_scratch});
  const Part<float> weights(kernel.shared_scratch, {pass.channels.source, channels, pass.sweep.taps()});
  const Part<float> terms(kernel.shared_scratch, {first.sweep.target_pixels(), taps, channels});
  const Part<int64_t> source_rows(kernel.thread_scratch, {kMostPixels}),
      target_rows(kernel.thread_scratch, {kMostPixels});
  const Part<simd::Segment> segments(kernel.thread_scratch, {taps});
  kernel.thread_scratch = std::max(kernel.thread_scratch, spreading.thread_scratch);
  const std::vector<float> ones(routines.lanes, 1);
  const Boxes boxes(second.sweep.target_sizes(), kMostPixels);
  return [=, &routines](const Call& call) {
    void* const buffers[] = {call.buffers[0], weights.in(call.shared_scratch), terms.in(call.shared_scratch)};
    spread_taps(pass, call.at<const float>(1), weights.in(call.shared_scratch));
    Call inner = call.with_buffers(buffers);
    inner.shared_scratch = its_scratch.in(call.shared_scratch);
    spread(inner);
    simd::Product shared{};
    shared.columns = channels, shared.a = terms.in(call.shared_scratch), shared.b = ones.data();
    shared.c = epilogue.output(call), shared.epilogue = epilogue.prepare(call);
    call.parallel_each(boxes.count(), (taps + 6.0) * second.sweep.target_pixels() / boxes.count(),
                       [&](int64_t box, int thread) {
                         char* scratch = call.local<char>(thread);
                         simd::Product product = shared;
                         product.a_rows = source_rows.in(scratch), product.c_rows = target_rows.in(scratch),
                         product.segments = segments.in(scratch);
                         second.sweep.for_each_patch(boxes[box], [&](const Patch& patch) {
                           list_pixels(patch, second.channels, source_rows.in(scratch), target_rows.in(scratch));
                           product.rows = patch.pixels(), product.segment_count = 0;
                           patch.for_each_tap([&](int64_t distance, int64_t tap) {
                             segments.in(scratch)[product.segment_count++] = {(distance * taps + tap) * channels, 0};
                           });
                           routines.correlate_channels(product, DType::float32);
                         });
                       });
  };
}

}  // namespace sporo::conv
