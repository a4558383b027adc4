// A source of one channel, such as a grey image, and a target with too few channels to fill a vector. Vectors run along
// the pixels of each target channel, and the planes are then interleaved. Sums have the order of the direct method.
#include "kernels/conv/methods.h"

namespace sporo::conv {
namespace {

constexpr int64_t kBandPixels = 1024;

// An axis of a window. A 1d window has one row.
struct Side {
  int64_t input = 1, output = 1, kernel = 1, dilation = 1, padding = 0;

  Side(const Window& window, size_t from_end) {
    const auto& [inputs, outputs, kernels, strides, dilations, paddings] = window;
    if (from_end >= inputs.size()) return;
    const size_t axis = inputs.size() - 1 - from_end;
    input = inputs[axis], output = outputs[axis], kernel = kernels[axis];
    dilation = kernel > 1 ? dilations[axis] : 1, padding = paddings[axis];
  }

  int64_t margin() const { return (kernel - 1) * dilation; }
};

}  // namespace

bool is_planar(const Pass& pass, const Epilogue& epilogue) {
  const Ints& strides = std::get<3>(pass.window);
  const Side down(pass.window, 1), across(pass.window, 0);
  const int64_t lanes = simd::routines().lanes;
  // The pixels in the margin are computed too.
  return !pass.backward && pass.channels.source == 1 && pass.channels.target < lanes && strides.size() <= 2 &&
         strides == Ints(strides.size(), 1) && across.output >= lanes && across.output <= 16 * kBandPixels &&
         2 * across.margin() <= across.output && down.margin() <= 16 && !epilogue.has_norm_or_residual();
}

Body planar_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue) {
  const simd::Routines& routines = simd::routines();
  const Side down(pass.window, 1), across(pass.window, 0);
  const int64_t channels = pass.channels.target, width = across.output + across.margin();
  const int64_t band = even_part(down.output, std::max<int64_t>(kBandPixels / width, 1)),
                bands = ceil_div(down.output, band);
  const int64_t plane = round_up(band * width, routines.panel_width) + simd::kGranule;
  // Transposing is fast for a whole block of planes. Each pixel's surplus items are overwritten by the next pixel.
  const int64_t planes = std::max(channels, std::min<int64_t>(routines.lanes, 8));
  const int64_t padded_size = plane + down.margin() * width + across.margin();
  const Part<float> padded(kernel.thread_scratch, {padded_size}), sums(kernel.thread_scratch, {planes, plane}),
      pixels(kernel.thread_scratch, {plane + planes, channels});
  std::vector<simd::Segment> segments;
  // Along B, a step of the kernel is `dilation` items, but its rows may start anywhere.
  const bool joins_taps = down.dilation * width % across.dilation == 0;
  for (int64_t y = 0; y < down.kernel; ++y) {
    for (int64_t x = 0; x < (joins_taps ? 1 : across.kernel); ++x) {
      const int64_t distance = y * down.dilation * width + x * across.dilation;
      segments.push_back({y * across.kernel + x, joins_taps ? distance / across.dilation : distance});
    }
  }
  const int64_t tasks = pass.sweep.target_sizes()[0] * bands;
  const double cycles = product_cycles(routines, channels, pass.sweep.taps(), band * width);
  return [=, &routines](const Call& call) {
    const simd::Epilogue steps = epilogue.prepare(call);
    call.parallel_each(tasks, cycles, [&](int64_t task, int thread) {
      char* scratch = call.local<char>(thread);
      const int64_t image = task / bands, first = task % bands * band, rows = std::min(band, down.output - first);
      const int64_t left = std::max<int64_t>(across.padding, 0), right = std::min(width, across.input + across.padding);
      std::fill_n(padded.in(scratch), padded_size, 0.f);
      for (int64_t row = 0; row < rows + down.margin() && left < right; ++row) {
        const int64_t y = first + row - down.padding;
        if (y < 0 || y >= down.input) continue;
        const float* line = call.at<const float>(0) + (image * down.input + y) * across.input;
        std::copy_n(line + (left - across.padding), right - left, padded.in(scratch) + row * width + left);
      }

      simd::Product product{};
      product.rows = channels, product.columns = round_up(rows * width, routines.panel_width);
      product.a = call.at<const float>(1), product.a_row_stride = pass.sweep.taps(), product.a_step = 1;
      product.segments = segments.data(), product.segment_count = segments.size();
      product.length = joins_taps ? across.kernel : 1, product.b_row_stride = joins_taps ? across.dilation : 1;
      product.b = padded.in(scratch), product.b_panel_stride = routines.panel_width;
      float* planar = sums.in(scratch);
      product.c = planar, product.c_row_stride = plane;
      product.accumulate = steps.bias, product.epilogue.activation = steps.activation;
      for (int64_t i = 0; steps.bias && i < channels; ++i) std::fill_n(planar + i * plane, plane, steps.bias[i]);
      pass.multiply(product);

      float* interleaved = channels > 1 ? pixels.in(scratch) : planar;
      if (channels > 1) routines.transpose(planar, plane, interleaved, channels, planes, product.columns);
      const int64_t line = across.output * channels;
      pass.format.store(epilogue.output(call), {(image * down.output + first) * line, rows, line, line}, interleaved,
                        width * channels);
    });
  };
}

}  // namespace sporo::conv
