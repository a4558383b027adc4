// The three passes of a convolution: their buffers, and which method computes them.
#include "kernels/conv/methods.h"

namespace sporo {
namespace {

using conv::Pass;

Pass check_pass(int64_t batch, int64_t source, int64_t target, int64_t groups, const Window& window, bool backward,
                int64_t tile) {
  if (groups < 1 || source < 0 || target < 0 || source % groups || target % groups) {
    refuse("conv: " + std::to_string(groups) + " groups do not divide the channels " + to_text({source, target}));
  }
  const bool suits_winograd = groups == 1 && std::get<2>(window) == Ints{3, 3} && std::get<3>(window) == Ints{1, 1};
  require(tile == 0 || ((tile == 2 || tile == 4) && suits_winograd),
          "conv: a Winograd tile is 2 or 4, and needs one group, a 3x3 kernel and stride 1");
  const Sweep sweep(batch, window, backward ? Sweep::Direction::backward : Sweep::Direction::forward);
  return {window, backward, sweep, {groups, source, target}};
}

Slot source_slot(const Pass& pass) { return pass.format.slot({pass.sweep.source_pixels(), pass.channels.source}); }
Slot target_slot(const Pass& pass) { return pass.format.slot({pass.sweep.target_pixels(), pass.channels.target}); }
Slot weight_slot(const Pass& pass) {
  return pass.format.slot({pass.channels.target, pass.channels.source_each(), pass.sweep.taps()});
}

bool is_depthwise(const conv::Channels& channels) {
  return channels.groups > 1 && channels.source_each() == 1 && channels.target_each() == 1;
}

// A 1x1 convolution that skips and pads nothing is a product of dense matrices.
bool is_product(const Pass& pass) {
  const auto& [input, output, kernel, stride, dilation, padding] = pass.window;
  const Ints ones(input.size(), 1), zeros(input.size(), 0);
  return pass.channels.groups == 1 && input == output && kernel == ones && stride == ones && padding == zeros;
}

enum class Arithmetic { exact, pairs, unfolded };

// Pairs are not exact: they round a float16, and take subnormal numbers for zero. `paired` is the size of the axis
// whose neighbours they would join.
Arithmetic choose_arithmetic(const Pass& pass, int64_t paired, bool is_coarse) {
  if (!is_coarse) return Arithmetic::exact;
  if (paired > 1 && simd::routines().pairs.multiply) return Arithmetic::pairs;
  return conv::gains_by_unfolding(pass) ? Arithmetic::unfolded : Arithmetic::exact;
}

Kernel plan_correlation(Pass pass, const EpilogueSteps& steps, int64_t tile, const std::string& dtype, bool is_coarse) {
  const int64_t pixels = pass.sweep.target_pixels(), sources = pass.channels.source, targets = pass.channels.target;
  const bool is_integer = dtype == "int32";
  require(!is_integer || tile == 0, "conv: Winograd's method is not exact, so it takes no integers");
  pass.format = factor_format(dtype, steps);
  if (is_integer) pass.multiply = simd::routines().multiply_integers;
  if (pass.format.is_half() && is_product(pass)) {
    const Ints weight_strides = pass.backward ? Ints{targets, 1} : Ints{1, sources};
    return plan_matmul({}, pixels, sources, targets, {sources, 1}, weight_strides, steps, dtype, is_coarse);
  }
  Kernel kernel({source_slot(pass), weight_slot(pass)}, {target_slot(pass)});
  const Epilogue epilogue(kernel, steps, targets, pass.format);
  if (kernel.has_empty_outputs()) return kernel;
  const auto by_products = [&](Kernel& owner, const Pass& words) {
    return is_integer                         ? conv::direct_correlation(owner, words, epilogue)
           : conv::is_narrow(words)           ? conv::narrow_correlation(owner, words, epilogue)
           : conv::is_planar(words, epilogue) ? conv::planar_correlation(owner, words, epilogue)
                                              : conv::direct_correlation(owner, words, epilogue);
  };
  const Arithmetic arithmetic = choose_arithmetic(pass, pass.channels.source_each(), is_coarse);
  kernel.body = source_slot(pass).bytes == 0                 ? epilogue.of_zeros(pixels)
                : tile                                       ? conv::winograd_correlation(kernel, pass, epilogue, tile)
                : is_depthwise(pass.channels) && !is_integer ? conv::depthwise_correlation(kernel, pass, epilogue)
                : arithmetic == Arithmetic::unfolded
                    ? conv::unfolded_correlation(kernel, pass, epilogue)
                    : conv::correlation_of_words(kernel, pass, arithmetic == Arithmetic::pairs, by_products);
  return kernel;
}

}  // namespace

Kernel plan_conv(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups, const Window& window,
                 int64_t tile, const EpilogueSteps& epilogue, const std::string& dtype, bool is_coarse) {
  return plan_correlation(check_pass(batch, in_channels, out_channels, groups, window, false, tile), epilogue, tile,
                          dtype, is_coarse);
}

Kernel plan_conv_input_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                            const Window& window, int64_t tile, const EpilogueSteps& epilogue, const std::string& dtype,
                            bool is_coarse) {
  return plan_correlation(check_pass(batch, out_channels, in_channels, groups, window, true, tile), epilogue, tile,
                          dtype, is_coarse);
}

Kernel plan_conv_weight_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                             const Window& window, int64_t tile, const std::string& dtype, bool is_coarse) {
  Pass pass = check_pass(batch, in_channels, out_channels, groups, window, false, tile);
  pass.format = FloatFormat(dtype);
  if (is_product(pass) && std::min(in_channels, out_channels) >= 128) {  // large enough to divide by blocks alone
    return plan_matmul({}, out_channels, pass.sweep.target_pixels(), in_channels, {1, out_channels}, {in_channels, 1},
                       {}, dtype, is_coarse);
  }
  Kernel kernel({target_slot(pass), source_slot(pass)}, {weight_slot(pass)});
  const bool is_zero = target_slot(pass).bytes == 0 || source_slot(pass).bytes == 0;
  const int64_t filter = pass.channels.source_each() * pass.sweep.taps();
  const Arithmetic arithmetic = choose_arithmetic(pass, batch, is_coarse);
  kernel.body = is_zero                       ? Epilogue(kernel, {}, filter, pass.format).of_zeros(out_channels)
                : tile                        ? conv::winograd_weight_gradient(kernel, pass, tile)
                : is_depthwise(pass.channels) ? conv::depthwise_weight_gradient(kernel, pass)
                : arithmetic == Arithmetic::unfolded
                    ? conv::unfolded_weight_gradient(kernel, pass)
                    : conv::weight_gradient_of_words(kernel, pass, arithmetic == Arithmetic::pairs);
  return kernel;
}

}  // namespace sporo
