// A coarse convolution as one narrow product. Each target pixel has a row of all that its taps read, with zeros for the
// padding. That matrix is never stored: the product asks for a block of it at a time.
#include "kernels/conv/methods.h"
#include "kernels/narrow_matmul.h"

namespace sporo::conv {
namespace {

// Rows are target pixels, and columns are (tap, source channel). Backward, the strides must be 1.
class Unfolding {
 public:
  explicit Unfolding(const Pass& pass) : channels_(pass.channels.source) {
    const auto& [input, output, kernel, stride, dilation, padding] = pass.window;
    for (size_t i = 0; i < input.size(); ++i) {
      sides_[3 - input.size() + i] = pass.backward
                                         ? Side{output[i], input[i], kernel[i], 1, -dilation[i], padding[i]}
                                         : Side{input[i], output[i], kernel[i], stride[i], dilation[i], -padding[i]};
    }
  }

  void operator()(const void* source, Range pixels, Range columns, void* block) const {
    const auto& [deep, down, across] = sides_;
    auto* out = static_cast<uint16_t*>(block);
    for (int64_t pixel = pixels.begin, end = pixel + pixels.size, count; pixel < end; pixel += count) {
      const int64_t x = pixel % across.target, line = pixel / across.target, image = line / down.target / deep.target;
      count = std::min(across.target - x, end - pixel);
      for (int64_t column = columns.begin, width; column < columns.begin + columns.size; column += width) {
        const int64_t tap = column / channels_, channel = column % channels_, row = tap / across.kernel;
        const int64_t z = deep.at(line / down.target % deep.target, row / down.kernel);
        const int64_t y = down.at(line % down.target, row % down.kernel), start = across.at(x, tap % across.kernel);
        width = std::min(channels_ - channel, columns.begin + columns.size - column);
        // The pixels of this line from `first` to `last` read inside the source.
        const bool is_inside = z >= 0 && z < deep.source && y >= 0 && y < down.source;
        const auto pixels_before = [&](int64_t place) {
          return is_inside && place > start ? std::min(ceil_div(place - start, across.stride), count) : 0;
        };
        const int64_t first = pixels_before(0), last = pixels_before(across.source);
        uint16_t* to = out + (pixel - pixels.begin) * columns.size + column - columns.begin;
        for (const Range padded : {Range{0, first}, Range{last, count - last}}) {
          for (int64_t i = padded.begin; i < padded.begin + padded.size; ++i)
            std::fill_n(to + i * columns.size, width, 0);
        }
        if (first == last) continue;
        const int64_t place =
            ((image * deep.source + z) * down.source + y) * across.source + start + first * across.stride;
        routines_->move({static_cast<const uint16_t*>(source) + place * channels_ + channel, to + first * columns.size,
                         2, last - first, width, across.stride * channels_, 1, columns.size, 1, false});
      }
    }
  }

 private:
  struct Side {
    int64_t source = 1, target = 1, kernel = 1, stride = 1, gap = 1, shift = 0;

    int64_t at(int64_t pixel, int64_t tap) const { return pixel * stride + tap * gap + shift; }
  };

  const simd::Routines* routines_ = &simd::routines();
  int64_t channels_;
  std::array<Side, 3> sides_;
};

}  // namespace

// Copying and rounding an item costs about as much as multiplying it by 32 channels, and more in short lines of pixels.
bool gains_by_unfolding(const Pass& pass) {
  const Sweep& sweep = pass.sweep;
  const auto [groups, sources, targets] = pass.channels;
  const bool wastes_no_taps =
      sweep.most_taps_inside() == sweep.taps() && (!pass.backward || product(std::get<3>(pass.window)) == 1);
  const bool is_wide = sources >= 16 && targets >= 64 && 1.0 * sweep.target_sizes().back() * sources * targets >= 48e3;
  return pass.format.is_half() && groups == 1 && wastes_no_taps && is_wide && sweep.target_pixels() >= 128 &&
         gains_by_coarseness(sweep.target_pixels(), sweep.taps() * sources, targets);
}

Body unfolded_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue) {
  const int64_t taps = pass.sweep.taps(), sources = pass.channels.source, targets = pass.channels.target;
  const int64_t depth = taps * sources;
  const Part<uint16_t> weights(kernel.shared_scratch, {targets, taps, sources});
  MatmulShape shape{pass.format, {}, pass.sweep.target_pixels(), depth, targets, {depth, 1}, {1, depth}};
  shape.blocks[0] = [unfold = Unfolding(pass)](const void* source, int64_t, Range rows, Range columns, void* out) {
    unfold(source, rows, columns, out);
  };
  const Body multiply = narrow_matmul(kernel, shape, epilogue, /*is_coarse=*/true);
  return [=, &routines = simd::routines(), count = kernel.slots.size()](const Call& call) {
    call.parallel_each(targets, depth, [&](int64_t target, int) {
      const uint16_t* filter = call.at<const uint16_t>(1) + target * (pass.backward ? taps : depth);
      routines.move({filter, weights.in(call.shared_scratch) + target * depth, 2, taps, sources, 1,
                     pass.backward ? targets * taps : taps, sources, 1, /*transposes=*/true});
    });
    run_with_operands(multiply, call, count, call.buffers[0], weights.in(call.shared_scratch));
  };
}

// The pixels are cut into equal parts, whose float32 sums are added at the end.
Body unfolded_weight_gradient(Kernel& kernel, const Pass& pass) {
  constexpr int64_t kFewestPixels = 1024, kWantedColumns = 32 * 48;
  const int64_t taps = pass.sweep.taps(), sources = pass.channels.source, targets = pass.channels.target;
  const int64_t depth = taps * sources, pixels = pass.sweep.target_pixels();
  int64_t parts = std::clamp<int64_t>(pixels / kFewestPixels, 1, ceil_div(kWantedColumns, depth));
  while (pixels % parts) --parts;
  const int64_t each = pixels / parts;
  const Part<float> sums(kernel.shared_scratch, {parts, targets, depth});
  MatmulShape shape{pass.format, {parts}, targets, each, depth, {each * targets, 1, targets}, {each * depth, depth, 1}};
  shape.blocks[1] = [=, unfold = Unfolding(pass)](const void* source, int64_t part, Range rows, Range columns,
                                                  void* out) {
    unfold(source, {part * each + rows.begin, rows.size}, columns, out);
  };
  const Body multiply = narrow_matmul(kernel, shape, Epilogue(kernel, {}, depth), /*is_coarse=*/true);
  return [=, &routines = simd::routines()](const Call& call) {
    float* totals = sums.in(call.shared_scratch);
    void* const buffers[] = {call.buffers[0], call.buffers[1], totals};
    multiply(call.with_buffers(buffers));
    add_up(call, routines, totals, parts, targets * depth);
    call.parallel_each(targets, depth, [&](int64_t target, int) {
      pass.format.store_transposed(call.buffers[2], {target * depth, sources, taps, taps}, totals + target * depth,
                                   sources);
    });
  };
}

}  // namespace sporo::conv
