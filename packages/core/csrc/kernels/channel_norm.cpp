// Batch and group normalization: statistics over groups of channels, then a scale and a shift for each channel.
//
// The data is (samples, rows, channels, inner), and each sample has its own statistics. Batch norm is one sample with
// a group for each channel. Channels-last images have inner = 1.
#include "kernels/epilogue.h"
#include "simd/dispatch.h"

namespace sporo {
namespace {

using simd::kMaxNormWidth;
using simd::NormBlock;

// What a pass needs for one channel of one sample. The fields are NormBlock's.
struct Coefficients {
  float mean, scale, shift, offset, slope;
};

struct Sums {
  double first, second;
};

// The arrays of a pass that are laid out like x.
struct Arrays {
  const float *x, *other;
  float* out;
  simd::Activation activation;
};

// Divides the data into tasks, by its shape alone. A task is a strip of channels in a band of rows of one sample.
class ChannelPasses {
 public:
  const int64_t samples, rows, channels, inner, groups;

  ChannelPasses(Kernel& kernel, const NormShape& shape)
      : samples(std::get<0>(shape)),
        rows(std::get<1>(shape)),
        channels(std::get<2>(shape)),
        inner(std::get<3>(shape)),
        groups(std::get<4>(shape)),
        strip_(inner >= kLongLine ? 1 : even_part(channels, kMaxNormWidth / inner / 16 * 16, 16)),
        strips_(ceil_div(channels, strip_)),
        band_(even_part(
            rows, std::max({ceil_div(rows, 64), kTaskItems / (std::min(strip_, channels) * inner), int64_t{32}}))),
        bands_(ceil_div(rows, band_)),
        coefficients_(kernel.shared_scratch, {samples, channels}),
        sums_(kernel.shared_scratch, {samples, bands_, channels}) {}

  int64_t group_size() const { return channels / groups; }
  double items_in_group() const { return static_cast<double>(rows * group_size() * inner); }
  Coefficients* coefficients(const Call& call) const { return coefficients_.in(call.shared_scratch); }

  // Calls visit(sample, group, first channel) for each group of each sample.
  template <class Visit>
  void for_each_group(const Call& call, const Visit& visit) const {
    call.parallel_for(samples * groups, 20 + 2.0 * bands_ * group_size(), [&](int64_t begin, int64_t end, int) {
      const int64_t size = group_size();
      for (int64_t index = begin, sample = begin / groups, group = begin % groups; index < end; ++index) {
        visit(sample, index, group * size);
        if (++group == groups) group = 0, ++sample;
      }
    });
  }

  void map(const Call& call, const Arrays& arrays, void (*routine)(const NormBlock&)) const {
    for_each_task(call, arrays,
                  [&](const Task& task, const NormBlock& block) { for_each_block(task, block, routine); });
  }

  // Afterwards `total` gives each channel's sums.
  void sum(const Call& call, const Arrays& arrays, void (*routine)(const NormBlock&, double*, double*)) const {
    for_each_task(call, arrays, [&](const Task& task, const NormBlock& whole) {
      alignas(64) double first[kMaxNormWidth], second[kMaxNormWidth];
      std::fill_n(first, whole.width, 0.0), std::fill_n(second, whole.width, 0.0);
      for_each_block(task, whole, [&](const NormBlock& block) { routine(block, first, second); });
      Sums* sums = sums_.in(call.shared_scratch) + (task.sample * bands_ + task.band) * channels + task.channel;
      std::fill_n(sums, task.channels, Sums{});
      for_each_column(task, whole.width, [&](int64_t column, int64_t channel) {
        sums[channel].first += first[column], sums[channel].second += second[column];
      });
    });
  }

  Sums total(const Call& call, int64_t sample, int64_t channel) const {
    Sums total{};
    const Sums* sums = sums_.in(call.shared_scratch) + sample * bands_ * channels + channel;
    for (int64_t band = 0; band < bands_; ++band, sums += channels)
      total.first += sums->first, total.second += sums->second;
    return total;
  }

 private:
  static constexpr int64_t kLongLine = 32, kTaskItems = 32 << 10, kFoldedWidth = 128;

  struct Task {
    int64_t sample, band, rows, channel, channels;
  };

  // Calls visit(column, channel of the task) for each column of a task's blocks.
  template <class Visit>
  void for_each_column(const Task& task, int64_t width, const Visit& visit) const {
    if (task.channels == 1) {
      for (int64_t column = 0; column < width; ++column) visit(column, 0);
      return;
    }
    for (int64_t column = 0, channel = 0, position = 0; column < width; ++column) {
      visit(column, channel);
      if (++position == inner) position = 0, channel = channel + 1 == task.channels ? 0 : channel + 1;
    }
  }

  // A long line of one channel is cut into rows. Narrow rows that touch are read several at a time.
  int64_t width_of(const Task& task) const {
    if (inner >= kLongLine) return inner < 2 * kFoldedWidth ? inner : kFoldedWidth / 2;
    const int64_t width = task.channels * inner;
    return strips_ > 1 || width >= kFoldedWidth
               ? width
               : width * std::min(task.rows, width % 16 ? int64_t{8} : kFoldedWidth / width);
  }

  // Calls run(task, block) with a block that starts at the task's first item and has its coefficients.
  template <class Run>
  void for_each_task(const Call& call, const Arrays& arrays, const Run& run) const {
    call.parallel_each(samples * bands_ * strips_, band_ * std::min(strip_, channels) * inner / 2.0,
                       [&](int64_t index, int) {
                         const int64_t sample = index / strips_ / bands_, band = index / strips_ % bands_,
                                       channel = index % strips_ * strip_;
                         const Task task{sample, band, std::min(band_, rows - band * band_), channel,
                                         std::min(strip_, channels - channel)};
                         const int64_t width = width_of(task);
                         const Coefficients* from = coefficients(call) + sample * channels + channel;
                         alignas(64) float to[5][kMaxNormWidth + 16];
                         for_each_column(task, width, [&](int64_t column, int64_t i) {
                           to[0][column] = from[i].mean, to[1][column] = from[i].scale, to[2][column] = from[i].shift;
                           to[3][column] = from[i].offset, to[4][column] = from[i].slope;
                         });
                         const NormBlock block{arrays.x, arrays.other, arrays.out, 0,     width, width,
                                               to[0],    to[1],        to[2],      to[3], to[4], arrays.activation};
                         run(task, moved(block, ((sample * rows + band * band_) * channels + channel) * inner));
                       });
  }

  static NormBlock moved(NormBlock block, int64_t items) {
    block.x += items;
    if (block.other) block.other += items;
    if (block.out) block.out += items;
    return block;
  }

  template <class Run>
  void for_each_block(const Task& task, NormBlock whole, const Run& run) const {
    const int64_t row = channels * inner, line = task.channels * inner;
    if (whole.width == line) {
      whole.rows = task.rows, whole.stride = row;
      return run(whole);
    }
    const bool is_folded = whole.width > line;
    const int64_t items = is_folded ? task.rows * row : line;
    whole.rows = items / whole.width;
    for (int64_t i = 0; i < (is_folded ? 1 : task.rows); ++i) {
      run(moved(whole, i * row));
      NormBlock rest = moved(whole, i * row + whole.rows * whole.width);
      rest.rows = 1, rest.width = items % whole.width;
      if (rest.width) run(rest);
    }
  }

  int64_t strip_, strips_, band_, bands_;
  Part<Coefficients> coefficients_;
  Part<Sums> sums_;
};

struct Slots {
  Slot x, parameter, statistic;
};

Slots check_shape(const NormShape& shape) {
  const auto [samples, rows, channels, inner, groups] = shape;
  if (std::min({samples, rows, channels, inner, groups}) < 1 || channels % groups) {
    refuse("normalize: the sizes " + to_text({samples, rows, channels, inner}) + " must be positive and split into " +
           std::to_string(groups) + " groups of channels");
  }
  return {slot_of<float>({samples, rows, channels, inner}), slot_of<float>({channels}),
          slot_of<float>({samples, groups})};
}

// Sets the coefficients of the forward pass for one group.
void set_group(const Call& call, const ChannelPasses& passes, int64_t sample, int64_t first, float mean, float inverse,
               const float* weight, const float* bias) {
  Coefficients* coefficients = passes.coefficients(call) + sample * passes.channels;
  for (int64_t channel = first; channel < first + passes.group_size(); ++channel) {
    coefficients[channel] = {mean, weight[channel] * inverse, bias ? bias[channel] : 0, 0, 0};
  }
}

// Sums distances from one item of each group, in double, so that a large mean cannot cancel the variance.
void measure(const Call& call, const simd::Routines& routines, const ChannelPasses& passes, float* means,
             float* variances) {
  const float* x = call.at<const float>(0);
  passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
    const float item = x[(sample * passes.rows * passes.channels + first) * passes.inner];
    means[group] = std::isfinite(item) ? item : 0;
    set_group(call, passes, sample, first, means[group], 0, call.at<const float>(1), nullptr);
  });
  passes.sum(call, {x, nullptr, nullptr, {}}, routines.sum_moments);
  passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
    double distance = 0, square = 0;
    for (int64_t channel = first; channel < first + passes.group_size(); ++channel) {
      const Sums sums = passes.total(call, sample, channel);
      distance += sums.first, square += sums.second;
    }
    distance /= passes.items_in_group();
    means[group] += distance;
    variances[group] = std::max(square / passes.items_in_group() - distance * distance, 0.0);
  });
}

}  // namespace

Kernel plan_normalize(const NormShape& shape, double epsilon, bool measures, bool residual,
                      const std::optional<std::string>& activation) {
  const Slots slots = check_shape(shape);
  Kernel kernel =
      measures ? Kernel({slots.x, slots.parameter, slots.parameter}, {slots.x, slots.statistic, slots.statistic})
               : Kernel({slots.x, slots.statistic, slots.statistic, slots.parameter, slots.parameter}, {slots.x});
  if (residual) kernel.add_input(slots.x);
  const size_t out = kernel.input_count, mean = measures ? out + 1 : 1, weight = measures ? 1 : 3;
  const ChannelPasses passes(kernel, shape);
  kernel.body = [=, &routines = simd::routines(), last = parse_activation(activation)](const Call& call) {
    float *means = call.at<float>(mean), *variances = call.at<float>(mean + 1);
    if (measures) measure(call, routines, passes, means, variances);
    passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
      set_group(call, passes, sample, first, means[group], inverse_deviation(variances[group], epsilon),
                call.at<const float>(weight), call.at<const float>(weight + 1));
    });
    passes.map(call,
               {call.at<const float>(0), residual ? call.at<const float>(out - 1) : nullptr, call.at<float>(out), last},
               routines.normalize);
  };
  return kernel;
}

Kernel plan_normalize_grad(const NormShape& shape, double epsilon, const std::optional<std::string>& activation) {
  const Slots slots = check_shape(shape);
  Kernel kernel({slots.x, slots.x, slots.statistic, slots.statistic, slots.parameter},
                {slots.x, slots.parameter, slots.parameter});
  if (activation) kernel.add_input(slots.parameter);
  const size_t out = kernel.input_count;
  const ChannelPasses passes(kernel, shape);
  const Part<Sums> by_sample(kernel.shared_scratch, {passes.samples, passes.channels});  // the parameters' gradients
  kernel.body = [=, &routines = simd::routines(), last = parse_activation(activation)](const Call& call) {
    const float *means = call.at<const float>(2), *variances = call.at<const float>(3),
                *weight = call.at<const float>(4);
    const Arrays arrays{call.at<const float>(1), call.at<const float>(0), call.at<float>(out), last};
    Sums* parameters = by_sample.in(call.shared_scratch);
    passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
      set_group(call, passes, sample, first, means[group], inverse_deviation(variances[group], epsilon), weight,
                activation ? call.at<const float>(5) : nullptr);
    });
    passes.sum(call, arrays, routines.sum_gradients);
    passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
      const double inverse = inverse_deviation(variances[group], epsilon);
      Coefficients* coefficients = passes.coefficients(call) + sample * passes.channels;
      double offset = 0, slope = 0;
      for (int64_t channel = first; channel < first + passes.group_size(); ++channel) {
        const Sums sums = passes.total(call, sample, channel);
        parameters[sample * passes.channels + channel] = {sums.second * inverse, sums.first};
        offset += coefficients[channel].scale * sums.first, slope += coefficients[channel].scale * sums.second;
      }
      for (int64_t channel = first; channel < first + passes.group_size(); ++channel) {
        coefficients[channel].offset = offset / passes.items_in_group();
        coefficients[channel].slope = slope * inverse * inverse / passes.items_in_group();
      }
    });
    passes.map(call, arrays, routines.normalize_grad);
    call.parallel_each(passes.channels, 2.0 * passes.samples, [&](int64_t channel, int) {
      Sums total{};
      for (int64_t i = channel; i < passes.samples * passes.channels; i += passes.channels) {
        total.first += parameters[i].first, total.second += parameters[i].second;
      }
      call.at<float>(out + 1)[channel] = total.first, call.at<float>(out + 2)[channel] = total.second;
    });
  };
  return kernel;
}

}  // namespace sporo
