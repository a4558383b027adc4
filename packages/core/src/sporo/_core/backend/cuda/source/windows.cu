// Pooling, and convolution where cuDNN cannot do it. Images are channels-last, of T, with three spatial axes; sums are
// in W. x is the larger side of a window and y the smaller. One thread makes one item of the result.
struct Window {
  int64 x[3], y[3], kernel[3], stride[3], dilation[3], before[3];

  __device__ int64 x_pixels() const { return x[0] * x[1] * x[2]; }
  __device__ int64 y_pixels() const { return y[0] * y[1] * y[2]; }
  __device__ int64 taps() const { return kernel[0] * kernel[1] * kernel[2]; }

  // Along one axis, the place in x that a tap of y's window meets, or the reverse. -1 where there is none.
  __device__ int64 met(int axis, int64 place, int64 tap, bool from_y) const {
    const int64 shift = tap * dilation[axis] - before[axis];
    if (from_y) {
      place = place * stride[axis] + shift;
      return place >= 0 && place < x[axis] ? place : -1;
    }
    place -= shift;
    return place >= 0 && place % stride[axis] == 0 && place / stride[axis] < y[axis] ? place / stride[axis] : -1;
  }

  // Calls visit(pixel on the other side, tap), in the order of the taps.
  template <class Visit>
  __device__ void each_tap(int64 pixel, bool from_y, Visit visit) const {
    const int64 *own = from_y ? y : x, *other = from_y ? x : y;
    const int64 depth = pixel / own[2] / own[1], row = pixel / own[2] % own[1], column = pixel % own[2];
    for (int64 i = 0; i < kernel[0]; ++i) {
      const int64 d = met(0, depth, i, from_y);
      for (int64 j = 0; d >= 0 && j < kernel[1]; ++j) {
        const int64 h = met(1, row, j, from_y);
        for (int64 k = 0; h >= 0 && k < kernel[2]; ++k) {
          const int64 w = met(2, column, k, from_y);
          if (w >= 0) visit((d * other[1] + h) * other[2] + w, (i * kernel[1] + j) * kernel[2] + k);
        }
      }
    }
  }
};

struct Item {
  int64 image, pixel, channel;
  __device__ Item(int64 at, int64 pixels, int64 channels)
      : image(at / channels / pixels), pixel(at / channels % pixels), channel(at % channels) {}
};

extern "C" __global__ void max_pool(int64 count, int64 channels, Window window, const T* x, T* y, int* positions) {
  const int64 at = thread_number();
  if (at >= count) return;
  const Item item(at, window.y_pixels(), channels);
  x += item.image * window.x_pixels() * channels + item.channel;
  W best = 0;
  int position = -1;
  window.each_tap(item.pixel, true, [&](int64 pixel, int64) {
    const W seen = x[pixel * channels];
    if (position < 0 || seen > best || (seen != seen && best == best)) {
      best = seen;
      position = pixel;
    }
  });
  y[at] = T(best);
  positions[at] = position;
}

// From x to y this is the pool, and from y to x its gradient.
extern "C" __global__ void sum_pool(int64 count, int64 channels, Window window, int64 makes_y, const T* in, T* out) {
  const int64 at = thread_number();
  if (at >= count) return;
  const Item item(at, makes_y ? window.y_pixels() : window.x_pixels(), channels);
  in += item.image * (makes_y ? window.x_pixels() : window.y_pixels()) * channels + item.channel;
  W total = 0;
  window.each_tap(item.pixel, makes_y, [&](int64 pixel, int64) { total += W(in[pixel * channels]); });
  out[at] = T(total);
}

// A weight is (y channels, taps, x channels of a group).
struct Channels {
  int64 x, y, groups;
};

// From x to y this is the convolution, and from y to x its gradient.
extern "C" __global__ void convolve(int64 count, Channels channels, Window window, int64 makes_y, const T* in,
                                    const T* weight, T* out) {
  const int64 at = thread_number();
  if (at >= count) return;
  const int64 made = makes_y ? channels.y : channels.x, read = makes_y ? channels.x : channels.y;
  const Item item(at, makes_y ? window.y_pixels() : window.x_pixels(), made);
  const int64 group = item.channel / (made / channels.groups), depth = read / channels.groups;
  const int64 width = channels.x / channels.groups, filter = window.taps() * width, step = makes_y ? 1 : filter;
  in += item.image * (makes_y ? window.x_pixels() : window.y_pixels()) * read + group * depth;
  weight += makes_y ? item.channel * filter : group * depth * filter + item.channel % width;
  W total = 0;
  window.each_tap(item.pixel, makes_y, [&](int64 pixel, int64 tap) {
    for (int64 i = 0; i < depth; ++i) total += W(in[pixel * read + i]) * W(weight[tap * width + i * step]);
  });
  out[at] = T(total);
}

// The weight's gradient, in C order: a sweep with one result for each of its items, over every pixel of y.
struct WeightGradient {
  const T *y, *x;
  T* out;
  Channels channels;
  Window window;

  typedef W State;
  __device__ State empty() const { return 0; }
  __device__ State merged(State a, State b) const { return a + b; }
  __device__ State item(int64, int64 y_at, int64 result) const {
    const int64 width = channels.x / channels.groups, filter = result / window.taps() / width;
    const int64 channel = filter / (channels.y / channels.groups) * width + result / window.taps() % width;
    int64 rest = y_at, taps = result, x_at = 0, step = 1;
    for (int axis = 2; axis >= 0; --axis) {
      const int64 place = window.met(axis, rest % window.y[axis], taps % window.kernel[axis], true);
      if (place < 0) return 0;
      x_at += place * step;
      rest /= window.y[axis], taps /= window.kernel[axis], step *= window.x[axis];
    }
    return W(y[y_at * channels.y + filter]) * W(x[(rest * step + x_at) * channels.x + channel]);
  }
  __device__ void finish(int64 result, State state) const { out[result] = T(state); }
};
SWEEP_KERNEL(weight_gradient, WeightGradient)
