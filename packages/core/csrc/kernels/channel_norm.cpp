// Batch and group normalization: statistics over groups of channels, then a scale and a shift for each channel.
//
// The data is (samples, rows, channels, inner), and each sample has its own statistics. Batch norm is one sample with
// a group for each channel. Channels-last images have inner = 1.
#include "kernels/epilogue.h"
#include "kernels/float_format.h"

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
  void *x, *other, *out;
  simd::Activation activation;
};

// Divides the data into tasks, by its shape alone. A task is a strip of channels in a band of rows of one sample.
class ChannelPasses {
 public:
  const int64_t samples, rows, channels, inner, groups;
  const FloatFormat format;

  ChannelPasses(Kernel& kernel, const NormShape& shape, const FloatFormat& format)
      : samples(std::get<0>(shape)),
        rows(std::get<1>(shape)),
        channels(std::get<2>(shape)),
        inner(std::get<3>(shape)),
        groups(std::get<4>(shape)),
        format(format),
        strip_(inner >= kLongLine ? even_part(channels, ceil_div(kTaskItems / 2, inner * std::min(rows, kFewestRows)))
                                  : even_part(channels, kMaxNormWidth / inner / 16 * 16, 16)),
        strips_(ceil_div(channels, strip_)),
        band_(even_part(
            rows, std::max({ceil_div(rows, 64), kTaskItems / (std::min(strip_, channels) * inner), kFewestRows}))),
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
    for_each_task(call, [&](const Task& task) { for_each_block(call, task, arrays, routine); });
  }

  // Afterwards `total` gives each channel's sums.
  void sum(const Call& call, const Arrays& arrays, void (*routine)(const NormBlock&, double*, double*)) const {
    for_each_task(call, [&](const Task& task) {
      alignas(64) double first[kMaxNormWidth], second[kMaxNormWidth];
      for (double* sums : {first, second}) std::fill_n(sums, round_up(slots_of(task), 16), 0.0);
      for_each_block(call, task, arrays, [&](const NormBlock& block) { routine(block, first, second); });
      Sums* sums = sums_.in(call.shared_scratch) + (task.sample * bands_ + task.band) * channels + task.channel;
      std::fill_n(sums, task.channels, Sums{});
      for_each_slot(task, [&](int64_t slot, int64_t channel) {
        sums[channel].first += first[slot], sums[channel].second += second[slot];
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
  static constexpr int64_t kLongLine = 32, kTaskItems = 32 << 10, kFoldedWidth = 128, kFewestRows = 32;

  struct Task {
    int64_t sample, band, rows, channel, channels, first_item;
  };

  template <class Run>
  void for_each_task(const Call& call, const Run& run) const {
    const double cycles = band_ * std::min(strip_, channels) * inner / 2.0;
    call.parallel_each(samples * bands_ * strips_, cycles, [&](int64_t index, int) {
      const int64_t sample = index / strips_ / bands_, band = index / strips_ % bands_,
                    channel = index % strips_ * strip_;
      run(Task{sample, band, std::min(band_, rows - band * band_), channel, std::min(strip_, channels - channel),
               ((sample * rows + band * band_) * channels + channel) * inner});
    });
  }

  // A slot holds coefficients and sums. A long line is a row of a block, and has one slot. Short lines lie side by side
  // in a block, and each column has one. Narrow rows that touch are read several at a time.
  int64_t slots_of(const Task& task) const {
    if (inner >= kLongLine) return task.channels;
    const int64_t width = task.channels * inner;
    return strips_ > 1 || width >= kFoldedWidth
               ? width
               : width * std::min(task.rows, width % 16 ? int64_t{8} : kFoldedWidth / width);
  }

  // Calls visit(slot, channel of the task).
  template <class Visit>
  void for_each_slot(const Task& task, const Visit& visit) const {
    const int64_t slots = slots_of(task), repeats = inner >= kLongLine ? 1 : inner;
    for (int64_t slot = 0, channel = 0, position = 0; slot < slots; ++slot) {
      visit(slot, channel);
      if (++position == repeats) position = 0, channel = channel + 1 == task.channels ? 0 : channel + 1;
    }
  }

  // Calls run(block) for blocks that cover a task.
  template <class Run>
  void for_each_block(const Call& call, const Task& task, const Arrays& arrays, const Run& run) const {
    const Coefficients* from = coefficients(call) + task.sample * channels + task.channel;
    alignas(64) float to[5][kMaxNormWidth + 16];
    for_each_slot(task, [&](int64_t slot, int64_t i) {
      to[0][slot] = from[i].mean, to[1][slot] = from[i].scale, to[2][slot] = from[i].shift;
      to[3][slot] = from[i].offset, to[4][slot] = from[i].slope;
    });
    const bool is_by_row = inner >= kLongLine;
    const auto run_on = [&](const Piece& piece) {
      const auto start = [&](void* array) { return array ? format.at(array, piece.first) : nullptr; };
      run(NormBlock{start(arrays.x), start(arrays.other), start(arrays.out), format.type(), piece.rows, piece.width,
                    piece.stride, to[0], to[1], to[2], to[3], to[4], arrays.activation, is_by_row});
    };
    const int64_t width = slots_of(task), row = channels * inner, items = task.rows * row;
    if (is_by_row) {
      for (int64_t i = 0; i < items; i += row) run_on({task.first_item + i, task.channels, inner, inner});
    } else if (width == task.channels * inner) {
      run_on({task.first_item, task.rows, width, row});
    } else {
      const int64_t rest = items % width;
      run_on({task.first_item, items / width, width, width});
      if (rest) run_on({task.first_item + items - rest, 1, rest, rest});
    }
  }

  int64_t strip_, strips_, band_, bands_;
  Part<Coefficients> coefficients_;
  Part<Sums> sums_;
};

struct Slots {
  Slot x, parameter, statistic;
};

Slots check_shape(const NormShape& shape, const FloatFormat& format) {
  const auto [samples, rows, channels, inner, groups] = shape;
  if (std::min({samples, rows, channels, inner, groups}) < 1 || channels % groups) {
    refuse("normalize: the sizes " + to_text({samples, rows, channels, inner}) + " must be positive and split into " +
           std::to_string(groups) + " groups of channels");
  }
  return {format.slot({samples, rows, channels, inner}), slot_of<float>({channels}), slot_of<float>({samples, groups})};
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
  void* x = call.buffers[0];
  passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
    float room;
    const float item =
        *passes.format.read(x, {(sample * passes.rows * passes.channels + first) * passes.inner, 1, 1, 1}, &room);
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
                      const std::optional<std::string>& activation, const std::string& dtype) {
  const FloatFormat format(dtype);
  const Slots slots = check_shape(shape, format);
  Kernel kernel =
      measures ? Kernel({slots.x, slots.parameter, slots.parameter}, {slots.x, slots.statistic, slots.statistic})
               : Kernel({slots.x, slots.statistic, slots.statistic, slots.parameter, slots.parameter}, {slots.x});
  if (residual) kernel.add_input(slots.x);
  const size_t out = kernel.input_count, mean = measures ? out + 1 : 1, weight = measures ? 1 : 3;
  const ChannelPasses passes(kernel, shape, format);
  kernel.body = [=, &routines = simd::routines(), last = parse_activation(activation)](const Call& call) {
    float *means = call.at<float>(mean), *variances = call.at<float>(mean + 1);
    if (measures) measure(call, routines, passes, means, variances);
    passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
      set_group(call, passes, sample, first, means[group], inverse_deviation(variances[group], epsilon),
                call.at<const float>(weight), call.at<const float>(weight + 1));
    });
    passes.map(call, {call.buffers[0], residual ? call.buffers[out - 1] : nullptr, call.buffers[out], last},
               routines.normalize);
  };
  return kernel;
}

Kernel plan_normalize_grad(const NormShape& shape, double epsilon, const std::optional<std::string>& activation,
                           const std::string& dtype) {
  const FloatFormat format(dtype);
  const Slots slots = check_shape(shape, format);
  Kernel kernel({slots.x, slots.x, slots.statistic, slots.statistic, slots.parameter},
                {slots.x, slots.parameter, slots.parameter});
  if (activation) kernel.add_input(slots.parameter);
  const size_t out = kernel.input_count;
  const ChannelPasses passes(kernel, shape, format);
  const Part<Sums> by_sample(kernel.shared_scratch, {passes.samples, passes.channels});  // the parameters' gradients
  kernel.body = [=, &routines = simd::routines(), last = parse_activation(activation)](const Call& call) {
    const float *means = call.at<const float>(2), *variances = call.at<const float>(3),
                *weight = call.at<const float>(4);
    const Arrays arrays{call.buffers[1], call.buffers[0], call.buffers[out], last};
    Sums* parameters = by_sample.in(call.shared_scratch);
    passes.for_each_group(call, [&](int64_t sample, int64_t group, int64_t first) {
      set_group(call, passes, sample, first, means[group], inverse_deviation(variances[group], epsilon), weight,
                activation ? call.at<const float>(5) : nullptr);
    });
    passes.sum(call, {arrays.x, arrays.other, nullptr, last}, routines.sum_gradients);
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
