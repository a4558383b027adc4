// Adds each item of a channels-last y to a zeroed x, at its position in the map. T is float or double.
extern "C" __global__ void unpool(int64 count, int64 channels, int64 x_pixels, int64 y_pixels, const T* y,
                                  const int* positions, T* x) {
  const int64 at = thread_number();
  if (at >= count) return;
  atomicAdd(&x[(at / channels / y_pixels * x_pixels + positions[at]) * channels + at % channels], y[at]);
}
