// The ways to compute a convolution. Each reserves its scratch memory in a kernel and returns the body.
#pragma once

#include "kernels/epilogue.h"
#include "kernels/panels.h"
#include "kernels/partial_sums.h"
#include "kernels/sweep.h"
#include "simd/dispatch.h"

namespace sporo::conv {

using Body = std::function<void(const Call&)>;

// The channels of the source and of the target of a sweep.
struct Channels {
  int64_t groups, source, target;

  int64_t source_each() const { return source / groups; }
  int64_t target_each() const { return target / groups; }
};

// One pass. The input gradient sweeps backward; the weight gradient has the geometry of the forward pass.
struct Pass {
  Window window;
  bool backward;
  Sweep sweep;
  Channels channels;
  FloatFormat format{};  // of every buffer. The direct, narrow and planar methods read words instead
  void (*multiply)(const simd::Product&) = simd::routines().multiply;  // for those words
};

// The forward pass and the input gradient. Buffers: source, weight, the epilogue's operands, target.
// With `marks`, a byte for each target pixel in the shared scratch, the direct method computes only the marked ones.
Body direct_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue,
                        std::optional<Part<uint8_t>> marks = {});
Body depthwise_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue);
bool is_planar(const Pass& pass, const Epilogue& epilogue);
bool is_narrow(const Pass& pass);
Body planar_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue);
Body narrow_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue);
Body winograd_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue, int64_t tile);

// Buffers: the target's gradient, source, the weight's gradient.
Body direct_weight_gradient(Kernel& kernel, const Pass& pass);
Body depthwise_weight_gradient(Kernel& kernel, const Pass& pass);
Body winograd_weight_gradient(Kernel& kernel, const Pass& pass, int64_t tile);

// Plans a method that reads its two operands as words, for a pass whose operands may be halves.
using Method = std::function<Body(Kernel&, const Pass&)>;
Body correlation_of_words(Kernel& kernel, const Pass& pass, bool in_pairs, const Method& method);
Body weight_gradient_of_words(Kernel& kernel, const Pass& pass, bool in_pairs);

// For halves that may be coarse.
bool gains_by_unfolding(const Pass& pass);
Body unfolded_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue);
Body unfolded_weight_gradient(Kernel& kernel, const Pass& pass);

// Runs a body on a call's `count` buffers, with others for the first two.
inline void run_with_operands(const Body& body, const Call& call, size_t count, void* first, void* second) {
  void* buffers[16] = {first, second};  // more than any epilogue has
  std::copy(call.buffers + 2, call.buffers + count, buffers + 2);
  body(call.with_buffers(buffers));
}

// Lists where each pixel of a patch starts in the target, and its first tap in the source.
inline void list_pixels(const Patch& patch, Channels channels, int64_t* source_rows, int64_t* target_rows) {
  const int axis = patch.line_axis();
  const Run line = patch.runs[axis];
  const int64_t source_step = line.source_step * channels.source, target_step = line.target_step * channels.target;
  patch.for_each_line(axis, [&](int64_t source, int64_t target) {
    source *= channels.source, target *= channels.target;
    for (int64_t i = 0; i < line.count; ++i, source += source_step, target += target_step) {
      *source_rows++ = source, *target_rows++ = target;
    }
  });
}

}  // namespace sporo::conv
