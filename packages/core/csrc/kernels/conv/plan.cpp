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

Slot source_slot(const Pass& pass) { return slot_of<float>({pass.sweep.source_pixels(), pass.channels.source}); }
Slot target_slot(const Pass& pass) { return slot_of<float>({pass.sweep.target_pixels(), pass.channels.target}); }
Slot weight_slot(const Pass& pass) {
  return slot_of<float>({pass.channels.target, pass.channels.source_each(), pass.sweep.taps()});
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

Kernel plan_correlation(Pass pass, const EpilogueSteps& steps, int64_t tile, const std::string& dtype) {
  pass.is_integer = is_integer_product(dtype, steps);
  require(!pass.is_integer || tile == 0, "conv: Winograd's method is not exact, so it takes no integers");
  Kernel kernel({source_slot(pass), weight_slot(pass)}, {target_slot(pass)});
  const Epilogue epilogue(kernel, steps, pass.channels.target);
  if (kernel.has_empty_outputs()) return kernel;
  kernel.body = source_slot(pass).bytes == 0      ? epilogue.of_zeros(pass.sweep.target_pixels())
                : pass.is_integer                 ? conv::direct_correlation(kernel, pass, epilogue)
                : tile                            ? conv::winograd_correlation(kernel, pass, epilogue, tile)
                : is_depthwise(pass.channels)     ? conv::depthwise_correlation(kernel, pass, epilogue)
                : conv::is_narrow(pass)           ? conv::narrow_correlation(kernel, pass, epilogue)
                : conv::is_planar(pass, epilogue) ? conv::planar_correlation(kernel, pass, epilogue)
                                                  : conv::direct_correlation(kernel, pass, epilogue);
  return kernel;
}

}  // namespace

Kernel plan_conv(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups, const Window& window,
                 int64_t tile, const EpilogueSteps& epilogue, const std::string& dtype) {
  return plan_correlation(check_pass(batch, in_channels, out_channels, groups, window, false, tile), epilogue, tile,
                          dtype);
}

Kernel plan_conv_input_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                            const Window& window, int64_t tile, const EpilogueSteps& epilogue,
                            const std::string& dtype) {
  return plan_correlation(check_pass(batch, out_channels, in_channels, groups, window, true, tile), epilogue, tile,
                          dtype);
}

Kernel plan_conv_weight_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                             const Window& window, int64_t tile) {
  const Pass pass = check_pass(batch, in_channels, out_channels, groups, window, false, tile);
  if (is_product(pass) && std::min(in_channels, out_channels) >= 128) {  // large enough to divide by blocks alone
    return plan_matmul({}, out_channels, pass.sweep.target_pixels(), in_channels, {1, out_channels}, {in_channels, 1},
                       {}, "float32");
  }
  Kernel kernel({target_slot(pass), source_slot(pass)}, {weight_slot(pass)});
  const bool is_zero = target_slot(pass).bytes == 0 || source_slot(pass).bytes == 0;
  kernel.body = is_zero ? Epilogue(kernel, {}, 1).of_zeros(weight_slot(pass).bytes / sizeof(float))
                : tile  ? conv::winograd_weight_gradient(kernel, pass, tile)
                : is_depthwise(pass.channels) ? conv::depthwise_weight_gradient(kernel, pass)
                                              : conv::direct_weight_gradient(kernel, pass);
  return kernel;
}

}  // namespace sporo
