// Pooling, and convolution where cuDNN cannot do it. Images are channels-last, of T, with three spatial axes; sums are
// in W. x is the larger side of a window and y the smaller. One thread makes PACK items of the result.
struct Window {
  int64 x[3], y[3], kernel[3], stride[3], dilation[3], before[3];

  __device__ int64 x_pixels() const { return x[0] * x[1] * x[2]; }
  __device__ int64 y_pixels() const { return y[0] * y[1] * y[2]; }
  __device__ int64 taps() const { return kernel[0] * kernel[1] * kernel[2]; }

  // Along one axis, calls visit(place on the other side, tap) for all that a place meets there, in their order.
  template <class Visit>
  __device__ void along(int axis, Index place, bool from_y, Visit visit) const {
    const Index taps = kernel[axis], step = stride[axis], gap = dilation[axis], padding = before[axis];
    if (from_y) {
      for (Index tap = 0, at = place * step - padding; tap < taps && at < Index(x[axis]); ++tap, at += gap) {
        if (at >= 0) visit(at, tap);
      }
      return;
    }
    const Index padded = place + padding, earliest = padded - (taps - 1) * gap, last = Index(y[axis]) - 1;
    for (Index at = earliest > 0 ? (earliest + step - 1) / step : 0; at <= last && at * step <= padded; ++at) {
      const Index reach = padded - at * step;
      if (gap == 1 || reach % gap == 0) visit(at, gap == 1 ? reach : reach / gap);
    }
  }

  // The same for a pixel.
  template <class Visit>
  __device__ void each_tap(Index pixel, bool from_y, Visit visit) const {
    const Index height = from_y ? y[1] : x[1], width = from_y ? y[2] : x[2];
    const Index rows = from_y ? x[1] : y[1], columns = from_y ? x[2] : y[2];
    along(0, pixel / width / height, from_y, [&](Index d, Index i) {
      along(1, pixel / width % height, from_y, [&](Index h, Index j) {
        along(2, pixel % width, from_y, [&](Index w, Index k) {
          visit((d * rows + h) * columns + w, (i * kernel[1] + j) * kernel[2] + k);
        });
      });
    });
  }
};

struct Item {
  Index image, pixel, channel;
  __device__ Item(Index at, Index pixels, Index channels)
      : image(at / channels / pixels), pixel(at / channels % pixels), channel(at % channels) {}
};

#ifdef WANTS_max_pool
extern "C" __global__ void max_pool(int64 count, int64 channels, Window window, const T* x, T* y, int* positions) {
  const int64 at = thread_number() * PACK;
  if (at >= count) return;
  const Item item(at, window.y_pixels(), channels);
  x += item.image * window.x_pixels() * channels + item.channel;
  W best[PACK] = {};
  Pack<int, PACK> places;
  EACH_LANE places.items[lane] = -1;
  window.each_tap(item.pixel, true, [&](Index pixel, int64) {
    const auto pack = adjacent<PACK>(x + pixel * Index(channels));
    EACH_LANE {
      const W seen = pack.items[lane];
      if (places.items[lane] < 0 || (!(seen <= best[lane]) && best[lane] == best[lane])) {
        best[lane] = seen;
        places.items[lane] = pixel;
      }
    }
  });
  Pack<T, PACK> out;
  EACH_LANE out.items[lane] = T(best[lane]);
  store(y + at, out);
  store(positions + at, places);
}
#endif

// From x to y this is the sum pool, and from y to x its gradient. With positions it is the max pool's gradient.
#ifdef WANTS_sum_pool
extern "C" __global__ void sum_pool(int64 count, int64 channels, Window window, int64 makes_y, const T* in,
                                    const int* positions, T* out) {
  const int64 at = thread_number() * PACK;
  if (at >= count) return;
  const Item item(at, makes_y ? window.y_pixels() : window.x_pixels(), channels);
  const Index first = item.image * (makes_y ? window.x_pixels() : window.y_pixels()) * channels + item.channel;
  W totals[PACK] = {};
  window.each_tap(item.pixel, makes_y, [&](Index pixel, int64) {
    const auto pack = adjacent<PACK>(in + (first + pixel * Index(channels)));
    if (positions) {
      const auto places = adjacent<PACK>(positions + (first + pixel * Index(channels)));
      EACH_LANE totals[lane] += places.items[lane] == item.pixel ? W(pack.items[lane]) : 0;
    } else {
      EACH_LANE totals[lane] += W(pack.items[lane]);
    }
  });
  Pack<T, PACK> sums;
  EACH_LANE sums.items[lane] = T(totals[lane]);
  store(out + at, sums);
}
#endif

// A weight is (y channels, taps, x channels of a group).
struct Channels {
  int64 x, y, groups;
};

// From x to y this is the convolution, and from y to x its gradient.
#ifdef WANTS_convolve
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
#endif

// The weight's gradient, in C order: a sweep with one result for each of its items, over every pixel of y.
struct WeightGradient {
  const T *y, *x;
  T* out;
  Channels channels;
  Window window;

  typedef W State;
  __device__ State empty() const { return 0; }
  __device__ State merged(State a, State b) const { return a + b; }
  __device__ int load(int64) const { return 0; }
  __device__ State added(State state, int, Turn turn) const { return state + term(turn.step, turn.result); }
  __device__ W term(int64 y_at, int64 result) const {
    const int64 width = channels.x / channels.groups, filter = result / window.taps() / width;
    const int64 channel = filter / (channels.y / channels.groups) * width + result / window.taps() % width;
    int64 rest = y_at, taps = result, x_at = 0, step = 1;
    for (int axis = 2; axis >= 0; --axis) {
      const int64 shift = taps % window.kernel[axis] * window.dilation[axis] - window.before[axis];
      const int64 place = rest % window.y[axis] * window.stride[axis] + shift;
      if (place < 0 || place >= window.x[axis]) return 0;
      x_at += place * step;
      rest /= window.y[axis], taps /= window.kernel[axis], step *= window.x[axis];
    }
    return W(y[y_at * channels.y + filter]) * W(x[(rest * step + x_at) * channels.x + channel]);
  }
  __device__ void finish(int64 result, State state) const { out[result] = T(state); }
};
#ifdef WANTS_weight_gradient
SWEEP_KERNEL(weight_gradient, WeightGradient)
#endif
