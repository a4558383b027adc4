// Halves for the methods that read words. Each operand is first widened, or else rounded to bfloat16 and joined in
// pairs along an axis that is summed. The method then sees a smaller convolution.
#include "kernels/conv/methods.h"

namespace sporo::conv {
namespace {

// An operand of the shape (outer, summed, inner), and its words in the shared scratch.
class Operand {
 public:
  Operand(Kernel& kernel, const FloatFormat& format, bool in_pairs, int64_t outer, int64_t summed, int64_t inner)
      : format_(format), loops_(in_pairs ? simd::routines().pairs : simd::routines().floats) {
    const bool has_plain_order = !in_pairs || (inner == 1 && summed % 2 == 0);
    per_word_ = in_pairs ? 2 : 1;
    outer_ = has_plain_order ? 1 : outer, inner_ = has_plain_order ? 1 : inner;
    summed_ = has_plain_order ? product({outer, summed, inner}) : summed;
    is_ready_ = in_pairs && has_plain_order && format.type() == DType::bfloat16;
    words_ = {kernel.shared_scratch, {outer_, ceil_div(summed_, per_word_), inner_}};
  }

  void* prepare(const Call& call, void* items) const {
    if (is_ready_ && reinterpret_cast<uintptr_t>(items) % alignof(float) == 0) return items;
    constexpr int64_t kPiece = 4096;  // items
    float* words = words_.in(call.shared_scratch);
    const int64_t length = ceil_div(summed_, per_word_);
    // Whole short lines go together. Otherwise a piece is a part of one outer index.
    const bool is_across = inner_ > 1;
    const int64_t lines = is_across ? inner_ : outer_, outer = is_across ? outer_ : 1;
    const int64_t depth = std::min(summed_, is_across ? 2 * ceil_div(kPiece / 2, inner_) : kPiece);
    const int64_t width = std::min(lines, kPiece / depth + 1) / 16 * 16 + 16;
    const int64_t depths = ceil_div(summed_, depth), widths = ceil_div(lines, width);
    call.parallel_each(outer * depths * widths, depth * std::min(width, lines) / 4.0, [&](int64_t task, int) {
      const int64_t line = task % widths * width, k = task / widths % depths * depth;
      const int64_t first = is_across ? task / widths / depths : line, last = is_across ? line : 0;
      simd::LineBlock block{};
      block.in = format_.at(items, (first * summed_ + k) * inner_ + last), block.type = format_.type();
      block.lines = std::min(width, lines - line), block.depth = std::min(depth, summed_ - k);
      block.is_across = is_across, block.stride = is_across ? inner_ : summed_;
      block.words = words + (first * length + k / per_word_) * inner_ + last;
      block.word_stride = is_across ? inner_ : length;
      loops_.make(block);
    });
    return words;
  }

 private:
  FloatFormat format_;
  simd::WordLoops loops_;
  int64_t per_word_, outer_, summed_, inner_;
  bool is_ready_;
  Part<float> words_;
};

Body after_preparing(const Kernel& kernel, const Operand& first, const Operand& second, const Body& body) {
  return [=, count = kernel.slots.size()](const Call& call) {
    run_with_operands(body, call, count, first.prepare(call, call.buffers[0]), second.prepare(call, call.buffers[1]));
  };
}

}  // namespace

// A pair is two channels of the source.
Body correlation_of_words(Kernel& kernel, const Pass& pass, bool in_pairs, const Method& method) {
  if (!pass.format.is_half()) return method(kernel, pass);
  const int64_t groups = pass.channels.groups, sources = pass.channels.source_each(), taps = pass.sweep.taps();
  const Operand source(kernel, pass.format, in_pairs, pass.sweep.source_pixels() * groups, sources, 1);
  const Operand weight(kernel, pass.format, in_pairs, pass.backward ? groups : pass.channels.target, sources,
                       pass.backward ? pass.channels.target_each() * taps : taps);
  Pass of_words = pass;
  if (in_pairs) {
    of_words.channels.source = groups * ceil_div(sources, 2), of_words.multiply = simd::routines().pairs.multiply;
  }
  return after_preparing(kernel, source, weight, method(kernel, of_words));
}

// A pair is the same item of two images.
Body weight_gradient_of_words(Kernel& kernel, const Pass& pass, bool in_pairs) {
  if (!pass.format.is_half()) return direct_weight_gradient(kernel, pass);
  const int64_t batch = pass.sweep.target_sizes()[0];
  const Operand grad(kernel, pass.format, in_pairs, 1, batch,
                     pass.sweep.target_pixels() / batch * pass.channels.target);
  const Operand source(kernel, pass.format, in_pairs, 1, batch,
                       pass.sweep.source_image_pixels() * pass.channels.source);
  Pass of_words = pass;
  if (in_pairs) {
    of_words.sweep = {ceil_div(batch, 2), pass.window, Sweep::Direction::forward};
    of_words.multiply = simd::routines().pairs.multiply;
  }
  return after_preparing(kernel, grad, source, direct_weight_gradient(kernel, of_words));
}

}  // namespace sporo::conv
