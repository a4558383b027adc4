// The kernel factories. sporo/_native.pyi describes their buffers.
#pragma once

#include <array>
#include <optional>
#include <tuple>

#include "runtime/kernel.h"

namespace sporo {

using Instruction = std::tuple<std::string, std::string, Ints>;
using LoopInput = std::tuple<int64_t, std::string, Ints>;
using LoopOutput = std::tuple<int64_t, std::string, int64_t>;
using Loop = std::tuple<Ints, std::vector<LoopInput>, std::vector<Instruction>, std::vector<LoopOutput>>;
using Region = std::tuple<int64_t, Ints, int64_t, Ints, int64_t, Ints>;
using Placement = std::optional<std::tuple<Ints, int64_t, Ints>>;  // the shape, offset and strides of a part
using Window = std::tuple<Ints, Ints, Ints, Ints, Ints, Ints>;
using NormShape = std::tuple<int64_t, int64_t, int64_t, int64_t, int64_t>;
using SequenceShape = std::tuple<int64_t, int64_t, int64_t, int64_t>;
using AttentionShape = std::tuple<Ints, int64_t, int64_t, int64_t, int64_t, int64_t>;
using AttentionOptions = std::tuple<std::optional<std::string>, double, std::optional<double>, bool, double, double>;
using AttentionStorage = std::tuple<std::string, std::string, std::array<int64_t, 3>, bool>;
using EpilogueSteps = std::tuple<bool, std::optional<double>, bool, std::optional<std::string>>;
using SequelStep = std::tuple<std::string, bool, double>;

Kernel plan_elementwise(int64_t input_count, const std::vector<Loop>& loops);
Kernel plan_copy(int64_t item_size, int64_t input_count, int64_t output_size, const std::vector<Region>& regions);

Kernel plan_reduce(const std::string& operation, const std::string& dtype, const Ints& shape, const Ints& axes,
                   bool stays_wide, const Placement& part);
Kernel plan_arg_reduce(const std::string& operation, const std::string& dtype, int64_t outer, int64_t size,
                       int64_t inner, bool gives_values, const Placement& part);
Kernel plan_sum_terms(const std::string& term, const std::string& dtype, const Ints& shape, const Ints& axes,
                      bool has_centres, const Placement& part);
Kernel plan_scan(const std::string& operation, const std::string& dtype, int64_t outer, int64_t size, int64_t inner,
                 bool reverse);

Kernel plan_sort(const std::string& dtype, int64_t outer, int64_t size, int64_t inner, int64_t count, bool descending,
                 bool gives_values, bool narrow_positions);
Kernel plan_median(const std::string& dtype, int64_t outer, int64_t size, int64_t inner, bool skips_nan);
Kernel plan_search(const std::string& dtype, int64_t rows, int64_t size, int64_t count, bool right);
Kernel plan_nonzero(const Ints& shape, int64_t count);
Kernel plan_compress(int64_t item_size, int64_t size, int64_t count);
Kernel plan_tally(int64_t count, int64_t bins, const std::optional<std::string>& weights);
Kernel plan_histogram(const std::string& dtype, int64_t count, int64_t bins);

Kernel plan_sparse_product(int64_t count, int64_t height, int64_t depth, int64_t width, bool are_rows_sorted);
Kernel plan_sampled_product(int64_t count, int64_t height, int64_t depth, int64_t width);

Kernel plan_distances(const std::string& dtype, int64_t batch, int64_t m, int64_t n, int64_t depth, double order);
Kernel plan_pulls(const std::string& dtype, int64_t batch, int64_t m, int64_t n, int64_t depth, double order,
                  bool transposed);
Kernel plan_suppress(const std::string& dtype, int64_t count, double threshold);

Kernel plan_ramp(const std::string& dtype, int64_t count);
Kernel plan_wrap_index(int64_t count, int64_t size);
Kernel plan_check_index(int64_t count, int64_t size, const std::string& noun);
Kernel plan_take(int64_t item_size, int64_t outer, int64_t size, int64_t inner, int64_t count);
Kernel plan_put(const std::string& dtype, const std::string& operation, int64_t outer, int64_t size, int64_t inner,
                int64_t count);
Kernel plan_take_along(int64_t item_size, const Ints& shape, const Ints& strides, int64_t axis,
                       const Ints& index_shape);
Kernel plan_put_along(const std::string& dtype, const std::string& operation, const Ints& shape, const Ints& strides,
                      int64_t axis, const Ints& index_shape, bool has_one_update);

Kernel plan_matmul(const Ints& batch, int64_t m, int64_t k, int64_t n, const Ints& a_strides, const Ints& b_strides,
                   const EpilogueSteps& epilogue, const std::string& dtype, bool is_coarse,
                   const std::optional<SequelStep>& sequel = {}, bool sums_rows_of_a = false);
Kernel plan_quantized_matmul(int64_t m, int64_t k, int64_t n, int64_t bits, const std::string& dtype);

Kernel plan_conv(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups, const Window& window,
                 int64_t tile, const EpilogueSteps& epilogue, const std::string& dtype, bool is_coarse);
Kernel plan_conv_input_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                            const Window& window, int64_t tile, const EpilogueSteps& epilogue, const std::string& dtype,
                            bool is_coarse);
Kernel plan_conv_weight_grad(int64_t batch, int64_t in_channels, int64_t out_channels, int64_t groups,
                             const Window& window, int64_t tile, const std::string& dtype, bool is_coarse);

Kernel plan_max_pool(int64_t batch, int64_t channels, const Window& window, const std::string& dtype);
Kernel plan_max_pool_grad(int64_t batch, int64_t channels, int64_t input_size, int64_t output_size,
                          const std::string& dtype);
Kernel plan_sum_pool(int64_t batch, int64_t channels, const Window& window, const std::string& dtype);
Kernel plan_sum_pool_grad(int64_t batch, int64_t channels, const Window& window, const std::string& dtype);
Kernel plan_bin_maxima(const std::string& dtype, int64_t maps, const Ints& sizes, const Ints& counts,
                       const Ints& widths, const Ints& steps, bool per_map);
Kernel plan_sample(int64_t batch, int64_t channels, const Ints& size, int64_t points);
Kernel plan_sample_grad(int64_t batch, int64_t channels, const Ints& size, int64_t points);
Kernel plan_sample_slopes(int64_t batch, int64_t channels, const Ints& size, int64_t points);
Kernel plan_blend(int64_t outer, int64_t size, int64_t inner, int64_t count, int64_t taps, bool transposed);

Kernel plan_normalize(const NormShape& shape, double epsilon, bool measures, bool residual,
                      const std::optional<std::string>& activation, const std::string& dtype);
Kernel plan_normalize_grad(const NormShape& shape, double epsilon, const std::optional<std::string>& activation,
                           const std::string& dtype);
Kernel plan_layer_norm(int64_t rows, int64_t width, double epsilon, const std::string& dtype, bool centres);
Kernel plan_layer_norm_grad(int64_t rows, int64_t width, double epsilon, const std::string& dtype, bool centres);

Kernel plan_softmax(int64_t outer, int64_t size, bool log, int64_t inner, const std::string& dtype);
Kernel plan_softmax_grad(int64_t outer, int64_t size, bool log, int64_t inner, const std::string& dtype);
Kernel plan_cross_entropy(int64_t rows, int64_t classes, std::optional<int64_t> ignore_index);
Kernel plan_cross_entropy_grad(int64_t rows, int64_t classes, std::optional<int64_t> ignore_index);

Kernel plan_recurrence(const std::string& cell, const SequenceShape& shape, bool reverse, bool is_coarse);
Kernel plan_recurrence_grad(const std::string& cell, const SequenceShape& shape, bool reverse, bool is_coarse);
Kernel plan_alignment(int64_t steps, int64_t batch, int64_t width);
Kernel plan_alignment_grad(int64_t steps, int64_t batch, int64_t width);
Kernel plan_attention(const AttentionShape& shape, const std::vector<Ints>& strides, const AttentionOptions& options,
                      const AttentionStorage& storage);
Kernel plan_attention_grad(const AttentionShape& shape, const std::vector<Ints>& strides,
                           const AttentionOptions& options, const AttentionStorage& storage);

Kernel plan_fourier(const std::string& dtype, int64_t outer, int64_t length, int64_t inner, bool is_inverse,
                    bool has_real_input, bool has_real_output);
Kernel plan_factors(const std::string& operation, const std::string& dtype, int64_t batch, int64_t rows,
                    int64_t columns, int64_t count);

Kernel plan_random_uniform(int64_t count);
Kernel plan_random_mask(int64_t count, double chance);
Kernel plan_random_integers(int64_t count, int64_t low, uint64_t span);

Kernel plan_require(int64_t count, const std::string& message);
Kernel plan_foreign(uintptr_t address, const std::vector<std::string>& dtypes, const std::vector<Ints>& shapes,
                    int64_t input_count);

}  // namespace sporo
