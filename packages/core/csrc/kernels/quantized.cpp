#include "kernels/float_format.h"
#include "kernels/kernels.h"

namespace sporo {

using simd::kQuantizedBlock, simd::kQuantizedPanel;

// The rows are quantized first, in strips. A task then takes one strip through one panel of the weights.
Kernel plan_quantized_matmul(int64_t m, int64_t k, int64_t n, int64_t bits, const std::string& dtype) {
  require(bits == 4 || bits == 8, "quantized weights have 4 or 8 bits");
  const FloatFormat format(dtype);
  const simd::Routines& routines = simd::routines();
  const simd::QuantizedLoops loops = bits == 8 ? routines.int8_weights : routines.int4_weights;
  const int64_t blocks = ceil_div(k, kQuantizedBlock), panels = ceil_div(n, kQuantizedPanel);
  const int64_t block_words = kQuantizedBlock * kQuantizedPanel * bits / 32;
  Kernel kernel({format.slot({m, k}), slot_of<uint32_t>({panels, blocks, block_words}),
                 slot_of<uint16_t>({panels, blocks, kQuantizedPanel})},
                {format.slot({m, n})});
  if (kernel.has_empty_outputs()) return kernel;

  const int64_t height = even_part(m, FloatFormat::kRoom / kQuantizedPanel), strips = ceil_div(m, height);
  const Part<simd::InputBlock> all_inputs(kernel.shared_scratch, {strips, blocks, height});
  const Part<float> room(kernel.thread_scratch, {FloatFormat::kRoom});
  const double cycles_each = blocks * (height * 160.0 / routines.lanes + block_words / 4);

  kernel.body = [=](const Call& call) {
    const auto rows_of = [&](int64_t strip) { return std::min(height, m - strip * height); };
    const auto inputs_of = [&](int64_t strip) { return all_inputs.in(call.shared_scratch) + strip * blocks * height; };
    call.parallel_each(m, k, [&](int64_t row, int thread) {
      const int64_t strip = row / height, rows = rows_of(strip);
      for (int64_t first = 0; first < k; first += FloatFormat::kRoom) {
        const Piece piece{row * k + first, 1, std::min(FloatFormat::kRoom, k - first), k};
        loops.quantize(format.read(call.at<void>(0), piece, room.in(call.local<char>(thread))), piece.width,
                       inputs_of(strip) + first / kQuantizedBlock * rows + row % height, rows);
      }
    });
    call.parallel_each(strips * panels, cycles_each, [&](int64_t task, int thread) {
      const int64_t strip = task / panels, panel = task % panels, column = panel * kQuantizedPanel;
      float* sums = room.in(call.local<char>(thread));
      loops.multiply({inputs_of(strip), call.at<const uint32_t>(1) + panel * blocks * block_words,
                      call.at<const uint16_t>(2) + panel * blocks * kQuantizedPanel, rows_of(strip), blocks, sums});
      const Piece piece{strip * height * n + column, rows_of(strip), std::min(kQuantizedPanel, n - column), n};
      format.store(call.at<void>(3), piece, sums, kQuantizedPanel);
    });
  };
  return kernel;
}

}  // namespace sporo
