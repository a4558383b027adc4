// 3x3 convolutions by Winograd's method. Images and weights are transformed into planes, one for each point of a tile,
// and each plane is a small matrix product.
//
// Only the smaller operand is transformed whole, and shared. A task transforms its own part of the other just before
// using it, so that part never leaves the cache.
//
// Each pass also looks for results that an outlier has swamped, and the direct method computes those again.
#include <atomic>

#include "kernels/conv/methods.h"
#include "kernels/conv/outliers.h"
#include "runtime/machine.h"

namespace sporo::conv {
namespace {

using simd::kGranule;
using simd::kRowClasses;
using simd::Magnitude;
using simd::Planes;

constexpr int64_t kTaps = 9;

// An odd number of cache lines, so that the planes fall in different cache sets.
int64_t plane_stride(int64_t floats) { return (ceil_div(floats, kGranule) | 1) * kGranule; }

// Cuts the target into tiles. With a dilation, a tile's pixels are that far apart, and tiles interleave.
class Tiling {
 public:
  enum Side { source, target };

  Tiling(const Pass& pass, int64_t tile)
      : type_(pass.format.type()), tile_(tile), channels_{pass.channels.source, pass.channels.target} {
    const auto& [input, output, kernel, stride, dilation, padding] = pass.window;
    for (int i = 0; i < 2; ++i) {
      Line& line = lines_[i];
      line.sizes[source] = pass.backward ? output[i] : input[i];
      line.sizes[target] = pass.backward ? input[i] : output[i];
      line.step = dilation[i], line.padding = pass.backward ? 2 * dilation[i] - padding[i] : padding[i];
      const int64_t span = tile * line.step;
      line.tiles = line.sizes[target] / span * line.step + std::min(line.sizes[target] % span, line.step);
    }
    count_ = pass.sweep.target_sizes()[0] * lines_[0].tiles * lines_[1].tiles;
  }

  int64_t count() const { return count_; }
  int64_t planes() const { return (tile_ + 2) * (tile_ + 2); }

  // Up to `most` tiles with all their channels. Fills `places`.
  simd::Tiles locate(Side side, int64_t first, int64_t most, simd::TilePlace* places) const {
    const Line &rows = lines_[0], &columns = lines_[1];
    const int64_t count = std::min(most, count_ - first), pixel = channels_[side], row = columns.sizes[side] * pixel;
    int64_t x = first % columns.tiles, y = first / columns.tiles % rows.tiles,
            image = first / columns.tiles / rows.tiles;
    for (int64_t i = 0; i < count; ++i) {
      const Extent down = extent(rows, side, y), across = extent(columns, side, x);
      const bool is_inside = down.begin < down.end && across.begin < across.end;  // otherwise the start may be huge
      const int64_t offset = is_inside ? (image * rows.sizes[side] + down.start) * row + across.start * pixel : 0;
      places[i] = {offset, down.begin, down.end, across.begin, across.end};
      if (++x == columns.tiles) x = 0, ++y;
      if (y == rows.tiles) y = 0, ++image;
    }
    return {places, count, pixel, rows.step * row, columns.step * pixel, type_};
  }

 private:
  struct Line {
    int64_t sizes[2], step, padding, tiles;
  };
  struct Extent {
    int64_t start;
    int8_t begin, end;  // the tile's pixels that are inside the image
  };

  Extent extent(const Line& line, Side side, int64_t index) const {
    const bool is_dense = line.step == 1;  // spares the divisions
    const int64_t corner = is_dense ? index * tile_ : index / line.step * line.step * tile_ + index % line.step;
    const int64_t start = side == source ? corner - line.padding : corner, size = side == source ? tile_ + 2 : tile_;
    const auto pixels_below = [&](int64_t limit) {
      return static_cast<int8_t>(
          std::clamp<int64_t>(is_dense ? limit - start : ceil_div(limit - start, line.step), 0, size));
    };
    return {start, pixels_below(0), pixels_below(line.sizes[side])};
  }

  DType type_;
  int64_t tile_, channels_[2], count_;
  Line lines_[2];
};

// What the passes share: blocks of source tiles, and panels of target channels.
class Winograd {
 protected:
  Winograd(Kernel& kernel, const Pass& pass, int64_t tile)
      : transforms_(tile == 2 ? routines_.winograd_2 : routines_.winograd_4),
        format_(pass.format),
        tiling_(pass, tile),
        planes_(tiling_.planes()),
        sources_(pass.channels.source),
        targets_(pass.channels.target),
        width_(routines_.panel_width),
        panels_(ceil_div(targets_, width_)),
        granules_(ceil_div(sources_, kGranule)),
        places_(kernel.thread_scratch, {kMostTiles}) {}

  static constexpr int64_t kMostTiles = 128;  // in a block

  // Reserves the transformed source: all blocks of it if it is shared, or else one for each thread.
  void plan_source(Kernel& kernel, int64_t most_tiles, int64_t multiple, bool is_shared, bool granules_outside) {
    block_tiles_ = even_part(tiling_.count(), most_tiles, multiple);
    blocks_ = ceil_div(tiling_.count(), block_tiles_);
    shares_source_ = is_shared;
    const int64_t plane = plane_stride(block_tiles_ * kGranule * (granules_outside ? 1 : granules_));
    layout_ = {nullptr, plane, kGranule, granules_outside ? planes_ * plane : block_tiles_ * kGranule};
    block_size_ = product({granules_outside ? granules_ : 1, planes_, plane});
    source_ = {is_shared ? kernel.shared_scratch : kernel.thread_scratch, {is_shared ? blocks_ : 1, block_size_}};
  }

  Planes source_planes(const Call& call, int thread, int64_t block, int64_t granule) const {
    Planes planes = layout_;
    planes.data =
        shares_source_ ? source_.in(call.shared_scratch) + block * block_size_ : source_.in(call.local<char>(thread));
    planes.data += granule * planes.granule_stride;
    return planes;
  }

  simd::Tiles locate(const Call& call, int thread, Tiling::Side side, int64_t block) const {
    return tiling_.locate(side, block * block_tiles_, block_tiles_, places_.in(call.local<char>(thread)));
  }

  void transform_source(const Call& call, int thread, void* image, int64_t block, int64_t first_granule,
                        int64_t granules) const {
    simd::Tiles tiles = locate(call, thread, Tiling::source, block);
    tiles.channels = std::min(granules * kGranule, sources_ - first_granule * kGranule);
    transforms_.input(tiles, format_.at(image, first_granule * kGranule),
                      source_planes(call, thread, block, first_granule));
  }

  void transform_shared_source(const Call& call, void* image) const {
    constexpr int64_t kEach = 2;  // granules
    const int64_t pieces = ceil_div(granules_, kEach);
    call.parallel_each(blocks_ * pieces, block_size_ / pieces / 2.0, [&](int64_t task, int thread) {
      transform_source(call, thread, image, task / pieces, task % pieces * kEach, kEach);
    });
  }

  // How many panels a task takes when there are `others` independent parts. Each task may repeat some transforms.
  int64_t panels_per_task(int threads, int64_t others) const {
    const int64_t wanted = threads == 1 || others % threads == 0 ? 1 : 2 * threads;
    return ceil_div(panels_, std::min(panels_, ceil_div(wanted, others)));
  }

  int64_t columns_of(int64_t panel) const { return std::min(width_, targets_ - panel * width_); }
  double cycles() const { return planes_ * product_cycles(routines_, tiling_.count() + 4, sources_, targets_); }

  const simd::Routines& routines_ = simd::routines();
  const simd::WinogradTransforms& transforms_;
  FloatFormat format_;
  Tiling tiling_;
  int64_t planes_, sources_, targets_, width_, panels_, granules_, block_tiles_ = 0, blocks_ = 0;
  bool shares_source_ = false;

 private:
  Part<simd::TilePlace> places_;
  Planes layout_{};
  int64_t block_size_ = 0;
  Part<float> source_;
};

// In each plane, rows are tiles, columns are target channels, and the sum runs over source channels, a chunk at a time.
class Correlation : Winograd {
 public:
  Correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue, int64_t tile, Part<uint8_t> marks)
      : Winograd(kernel, pass, tile),
        epilogue_(epilogue),
        backward_(pass.backward),
        pixels_(pass.sweep.target_pixels()),
        marks_(marks),
        swamped_(kernel.thread_scratch, {kMostTiles}),
        peaks_(kernel.thread_scratch, {kTaps + kRowClasses, width_}) {
    const bool shares_source = tiling_.count() <= targets_;
    const int64_t fitting_tiles = std::clamp<int64_t>(cache_floats() / 2 / (planes_ * granules_ * kGranule), 36, 72);
    plan_source(kernel, shares_source ? kMostTiles : fitting_tiles / 6 * 6, shares_source ? 1 : 6, shares_source,
                false);
    depth_ = even_part(sources_, kMostDepth, kGranule);
    chunks_ = ceil_div(sources_, depth_);
    weight_plane_ = plane_stride(std::min(depth_, sources_) * width_), sum_plane_ = plane_stride(block_tiles_ * width_);
    weights_ = {shares_source ? kernel.thread_scratch : kernel.shared_scratch,
                {shares_source ? 1 : panels_ * chunks_, planes_, weight_plane_}};
    for (auto* each : {&taps_, &room_}) *each = {kernel.thread_scratch, {kGranule, kTaps, width_}};
    sums_ = {kernel.thread_scratch, {planes_, sum_plane_}};
  }

  // Marks the pixels that must be computed again, and says whether there are any.
  bool operator()(const Call& call) const {
    const simd::Epilogue epilogue = epilogue_.prepare(call);
    uint8_t* marks = marks_.in(call.shared_scratch);
    std::fill_n(marks, pixels_, 0);
    std::atomic<bool> has_marks = false, has_wild_weights = false;
    if (shares_source_) {
      transform_shared_source(call, call.buffers[0]);
    } else {
      call.parallel_each(panels_ * chunks_, planes_ * weight_plane_ / 2.0, [&](int64_t task, int thread) {
        if (!transform_weights(call, thread, task / chunks_, task % chunks_)) has_wild_weights = true;
      });
    }
    const int64_t panels_each = shares_source_ ? 1 : panels_per_task(call.threads, blocks_);
    const int64_t parts = ceil_div(panels_, panels_each);
    call.parallel_each(blocks_ * parts, cycles() / (blocks_ * parts), [&](int64_t task, int thread) {
      const int64_t block = task / parts, first = task % parts * panels_each;
      const Planes sums{sums_.in(call.local<char>(thread)), sum_plane_, width_, kGranule};
      if (!shares_source_) transform_source(call, thread, call.buffers[0], block, 0, granules_);
      simd::Tiles tiles = locate(call, thread, Tiling::target, block);
      for (int64_t panel = first; panel < std::min(panels_, first + panels_each); ++panel) {
        const int64_t column = panel * width_;
        tiles.channels = columns_of(panel);
        for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
          if (shares_source_ && !transform_weights(call, thread, panel, chunk)) has_wild_weights = true;
          routines_.multiply_planes({planes_, tiles.count, tiles.channels, std::min(depth_, sources_ - chunk * depth_),
                                     source_planes(call, thread, block, chunk * depth_ / kGranule),
                                     weight_planes(call, thread, panel, chunk), sums, chunk > 0,
                                     weights_after(call, panel, chunk)});
        }
        uint16_t* swamped = swamped_.in(call.local<char>(thread));
        transforms_.output(sums, tiles, moved(epilogue, column, column), epilogue_.output(call, column), swamped);
        if (mark(tiles, swamped, marks)) has_marks = true;
      }
    });
    if (has_wild_weights) std::fill_n(marks, pixels_, 1);
    return has_marks || has_wild_weights;
  }

 private:
  static constexpr int64_t kMostDepth = 128;  // of a chunk

  bool mark(const simd::Tiles& tiles, const uint16_t* swamped, uint8_t* marks) const {
    bool has_marked = false;
    for (int64_t index = 0; index < tiles.count; ++index) {
      const simd::TilePlace& place = tiles.places[index];
      for (unsigned bits = swamped[index]; bits; bits &= bits - 1) {
        const int i = __builtin_ctz(bits) / 4, j = __builtin_ctz(bits) % 4;
        if (i >= place.bottom || j >= place.right) continue;
        const int64_t pixel = (place.offset + i * tiles.row_step + j * tiles.column_step) / targets_;
        __atomic_store_n(marks + pixel, 1, __ATOMIC_RELAXED);  // other panels may mark it too
        has_marked = true;
      }
    }
    return has_marked;
  }

  Planes weight_planes(const Call& call, int thread, int64_t panel, int64_t chunk) const {
    float* data = shares_source_
                      ? weights_.in(call.local<char>(thread))
                      : weights_.in(call.shared_scratch) + (panel * chunks_ + chunk) * planes_ * weight_plane_;
    return {data, weight_plane_, width_, kGranule};
  }

  // The weight is (output channel, input channel, tap). Backward, its channels swap roles and its taps are reversed.
  // Says whether the weights are fit for this method.
  bool transform_weights(const Call& call, int thread, int64_t panel, int64_t chunk) const {
    Magnitude* peaks = peaks_.in(call.local<char>(thread));
    std::fill_n(peaks, (kTaps + kRowClasses) * width_, 0);
    float* taps = taps_.in(call.local<char>(thread));
    Planes planes = weight_planes(call, thread, panel, chunk);
    const int64_t columns = columns_of(panel), end = std::min(sources_, (chunk + 1) * depth_);
    const int64_t source_stride = backward_ ? targets_ * kTaps : kTaps,
                  target_stride = backward_ ? kTaps : sources_ * kTaps;
    for (int64_t source = chunk * depth_; source < end; source += kGranule, planes.data += kGranule * width_) {
      const int64_t rows = std::min(kGranule, end - source);
      const int64_t first = source * source_stride + panel * width_ * target_stride;
      const Piece piece = backward_ ? Piece{first, rows, columns * kTaps, source_stride}
                                    : Piece{first, columns, rows * kTaps, target_stride};
      const float* in = format_.read(call.buffers[1], piece, room_.in(call.local<char>(thread)));
      if (backward_) {
        for (int64_t i = 0; i < rows; ++i) {
          routines_.pack({in + i * format_.stride(piece), 1, kTaps}, kTaps, columns, taps + i * kTaps * width_, width_);
        }
        transforms_.weights(taps + (kTaps - 1) * width_, -width_, rows, columns, planes);
      } else {
        routines_.pack({in, 1, format_.stride(piece)}, rows * kTaps, columns, taps, width_);
        transforms_.weights(taps, width_, rows, columns, planes);
      }
      routines_.raise_weight_peaks(taps, rows, columns, peaks);
    }
    return !has_wild_class(peaks, kTaps, width_, columns) &&
           !has_wild_class(peaks + kTaps * width_, kRowClasses, width_, columns);
  }

  // What the next chunk, or else the next panel, will transform.
  simd::Upcoming weights_after(const Call& call, int64_t panel, int64_t chunk) const {
    if (++chunk == chunks_) chunk = 0, ++panel;
    if (!shares_source_ || panel == panels_) return {};
    const int64_t source = chunk * depth_, target = panel * width_, rows = std::min(depth_, sources_ - source);
    if (backward_) {
      return format_.upcoming(
          call.buffers[1], {(source * targets_ + target) * kTaps, rows, columns_of(panel) * kTaps, targets_ * kTaps});
    }
    return format_.upcoming(call.buffers[1],
                            {(target * sources_ + source) * kTaps, columns_of(panel), rows * kTaps, sources_ * kTaps});
  }

  Epilogue epilogue_;
  bool backward_;
  int64_t pixels_;
  Part<uint8_t> marks_;
  Part<uint16_t> swamped_;
  Part<Magnitude> peaks_;
  int64_t depth_, chunks_, weight_plane_, sum_plane_;
  Part<float> weights_, taps_, room_, sums_;
};

// In each plane, rows are input channels, columns are output channels, and the sum runs over the tiles of a block.
// Blocks are added up as taps, in groups that follow from the shapes alone.
class WeightGradient : Winograd {
 public:
  WeightGradient(Kernel& kernel, const Pass& pass, int64_t tile)
      : Winograd(kernel, pass, tile),
        sizes_{pass.sweep.target_pixels() * targets_, pass.sweep.source_pixels() * sources_},
        row_peaks_(kernel.shared_scratch, {panels_, sources_}),
        column_peaks_(kernel.shared_scratch, {panels_, width_}),
        swamped_(kernel.shared_scratch, {panels_}) {
    constexpr int64_t kWantedGroups = 32, kLongestGroup = 256;
    plan_source(kernel, kMostTiles, 1, tiling_.count() <= 2 * targets_, true);
    // The partial sums stay smaller than the image.
    const int64_t groups = shares_source_ ? 1 : std::min(kWantedGroups, tiling_.count() / targets_);
    blocks_each_ = shares_source_ ? blocks_ : std::min(ceil_div(blocks_, groups), kLongestGroup);
    groups_ = ceil_div(blocks_, blocks_each_);
    panel_size_ = product({sources_, kTaps + 1, width_});
    grad_plane_ = plane_stride(block_tiles_ * width_), sum_plane_ = plane_stride(kGranule * width_);
    taps_ = {shares_source_ ? kernel.thread_scratch : kernel.shared_scratch,
             {shares_source_ ? 1 : groups_ * panels_, panel_size_}};
    grads_ = {kernel.thread_scratch, {planes_, grad_plane_}};
    sums_ = {kernel.thread_scratch, {planes_, sum_plane_}};
  }

  // Says whether the gradient must be computed again.
  bool operator()(const Call& call) const {
    compute(call);
    return is_spoiled(call);
  }

 private:
  void compute(const Call& call) const {
    if (shares_source_) {
      transform_shared_source(call, call.buffers[1]);
      return call.parallel_each(panels_, cycles() / panels_, [&](int64_t panel, int thread) {
        float* taps = taps_.in(call.local<char>(thread));
        for (int64_t block = 0; block < blocks_; ++block) {
          add_block(call, thread, locate(call, thread, Tiling::target, block), block, panel, taps);
        }
        write(call, panel, taps);
      });
    }
    float* taps = taps_.in(call.shared_scratch);
    const int64_t panels_each = panels_per_task(call.threads, groups_), parts = ceil_div(panels_, panels_each);
    call.parallel_each(groups_ * parts, cycles() / (groups_ * parts), [&](int64_t task, int thread) {
      const int64_t group = task / parts, first = task % parts * panels_each;
      for (int64_t block = group * blocks_each_; block < std::min(blocks_, (group + 1) * blocks_each_); ++block) {
        transform_source(call, thread, call.buffers[1], block, 0, granules_);
        const simd::Tiles tiles = locate(call, thread, Tiling::target, block);
        for (int64_t panel = first; panel < std::min(panels_, first + panels_each); ++panel) {
          add_block(call, thread, tiles, block, panel, taps + (group * panels_ + panel) * panel_size_);
        }
      }
    });
    add_up(call, routines_, taps, groups_, panels_ * panel_size_);
    call.parallel_each(panels_, panel_size_,
                       [&](int64_t panel, int) { write(call, panel, taps + panel * panel_size_); });
  }

  // An outlier in a few channels makes their filters stand out, and one in most channels swamps many taps. Sparse or
  // unevenly scaled channels do the same, so the operands are searched then, and only then.
  bool is_spoiled(const Call& call) const {
    Magnitude *rows = row_peaks_.in(call.shared_scratch), *columns = column_peaks_.in(call.shared_scratch);
    if (*std::max_element(columns, columns + targets_) >= simd::kInfinite) return true;
    int64_t swamped = 0;
    for (int64_t panel = 0; panel < panels_; ++panel) {
      swamped += swamped_.in(call.shared_scratch)[panel];
      for (int64_t row = 0; row < sources_; ++row) rows[row] = std::max(rows[row], rows[panel * sources_ + row]);
    }
    const bool is_suspect = 24 * swamped > kTaps * sources_ * targets_ ||  // about 1 in 150 is, by chance
                            has_wild_peak(rows, sources_) || has_wild_peak(columns, targets_);
    return is_suspect &&
           (has_outliers(format_, call.buffers[0], sizes_[0]) || has_outliers(format_, call.buffers[1], sizes_[1]));
  }

  // `taps` is (input channel, tap, column of the panel), and the filters' witnesses follow it.
  void add_block(const Call& call, int thread, simd::Tiles tiles, int64_t block, int64_t panel, float* taps) const {
    const Planes grads{grads_.in(call.local<char>(thread)), grad_plane_, width_, kGranule};
    const Planes sums{sums_.in(call.local<char>(thread)), sum_plane_, width_, kGranule};
    tiles.channels = columns_of(panel);
    transforms_.output_grad(tiles, format_.at(call.buffers[0], panel * width_), grads);
    float* witnesses = taps + sources_ * kTaps * width_;
    for (int64_t granule = 0; granule < granules_; ++granule, taps += kGranule * kTaps * width_) {
      const int64_t rows = std::min(kGranule, sources_ - granule * kGranule);
      routines_.multiply_transposed_planes({planes_,
                                            rows,
                                            tiles.channels,
                                            tiles.count,
                                            source_planes(call, thread, block, granule),
                                            grads,
                                            sums,
                                            false,
                                            {}});
      transforms_.weight_grad(sums, rows, tiles.channels, block % blocks_each_ > 0, taps,
                              witnesses + granule * kGranule * width_);
    }
  }

  void write(const Call& call, int64_t panel, const float* taps) const {
    const int64_t row = sources_ * kTaps;
    format_.store_transposed(call.buffers[2], {panel * width_ * row, columns_of(panel), row, row}, taps, width_);
    swamped_.in(call.shared_scratch)[panel] = routines_.survey_filters(
        taps, taps + row * width_, sources_, columns_of(panel), row_peaks_.in(call.shared_scratch) + panel * sources_,
        column_peaks_.in(call.shared_scratch) + panel * width_);
  }

  int64_t sizes_[2];  // of the operands
  Part<Magnitude> row_peaks_, column_peaks_;
  Part<int64_t> swamped_;
  int64_t blocks_each_, groups_, panel_size_, grad_plane_, sum_plane_;
  Part<float> taps_, grads_, sums_;
};

// `direct` was planned in `twin`, a copy of the kernel.
template <class Fast>
Body mended(Kernel& kernel, Fast winograd, const Kernel& twin, Body direct) {
  kernel.share_scratch(twin);
  return [=](const Call& call) {
    if (winograd(call)) direct(call);
  };
}

}  // namespace

Body winograd_correlation(Kernel& kernel, const Pass& pass, const Epilogue& epilogue, int64_t tile) {
  const Part<uint8_t> marks(kernel.shared_scratch, {pass.sweep.target_pixels()});
  Kernel twin = kernel;
  const Body direct = correlation_of_words(twin, pass, /*in_pairs=*/false, [&](Kernel& owner, const Pass& words) {
    return direct_correlation(owner, words, epilogue, marks);
  });
  return mended(kernel, Correlation(kernel, pass, epilogue, tile, marks), twin, direct);
}

Body winograd_weight_gradient(Kernel& kernel, const Pass& pass, int64_t tile) {
  Kernel twin = kernel;
  const Body direct = weight_gradient_of_words(twin, pass, /*in_pairs=*/false);
  return mended(kernel, WeightGradient(kernel, pass, tile), twin, direct);
}

}  // namespace sporo::conv
