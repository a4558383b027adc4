// The gates of recurrent cells.
#include "simd/math.h"

namespace sporo::simd::SPORO_ISA {
namespace {

// The vector of units that starts at `first`.
template <bool kWhole>
struct Units {
  int64_t first;
  int count;

  SPORO_INLINE Floats read(const float* row) const {
    return kWhole ? load(row + first) : load_first(row + first, count);
  }
  SPORO_INLINE void write(float* row, Floats value) const { store_first(row + first, value, kWhole ? kLanes : count); }
};

template <class Body>
SPORO_INLINE void for_units(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(Units<true>{first, kLanes});
  if (first < count) body(Units<false>{first, static_cast<int>(count - first)});
}

// A gradient that fades over many steps would end among the subnormal numbers, where products are slow.
SPORO_INLINE Floats unless_faded(Floats x) { return magnitude(x) < kNegligible ? Floats{} : x; }

template <Floats (*function)(Floats)>
SPORO_INLINE void activate(const CellStep& step, int gate) {
  float* values = step.gates + gate * step.gate_stride;
  const float* sums = step.sums + gate * step.sum_stride;
  for_units(step.units, [=](auto at) { at.write(values, function(at.read(values) + at.read(sums))); });
}

void lstm(const CellStep step) {
  activate<sigmoid>(step, 0), activate<sigmoid>(step, 1), activate<tanh>(step, 2), activate<sigmoid>(step, 3);
  for_units(step.units, [&](auto at) {
    const auto gate = [&](int index) { return at.read(step.gates + index * step.gate_stride); };
    const Floats before = at.read(step.c), c = gate(1) * before + gate(0) * gate(2), h = gate(3) * tanh(c);
    at.write(step.kept, before), at.write(step.c, c), at.write(step.output, h), at.write(step.next, h);
  });
}

void gru(const CellStep step) {
  activate<sigmoid>(step, 0), activate<sigmoid>(step, 1);
  float *reset = step.gates, *update = reset + step.gate_stride, *candidate = update + step.gate_stride;
  for_units(step.units, [&](auto at) {
    const Floats from_hidden = at.read(step.sums + 2 * step.sum_stride);
    const Floats fresh = tanh(at.read(candidate) + at.read(reset) * from_hidden);
    const Floats h = fresh + at.read(update) * (at.read(step.previous) - fresh);
    at.write(candidate, fresh), at.write(step.kept, from_hidden), at.write(step.output, h), at.write(step.next, h);
  });
}

void step_cell(Cell cell, const CellStep& step) {
  if (cell == Cell::lstm) return lstm(step);
  if (cell == Cell::gru) return gru(step);
  for_units(step.units, [&](auto at) {
    const Floats sum = at.read(step.gates) + at.read(step.sums), h = cell == Cell::tanh ? tanh(sum) : relu(sum);
    at.write(step.gates, h), at.write(step.output, h), at.write(step.next, h);
  });
}

void lstm_grad(const CellStepGrad step) {
  for_units(step.units, [&](auto at) {
    const auto gate = [&](int index) { return at.read(step.gates + index * step.gate_stride); };
    const Floats i = gate(0), f = gate(1), g = gate(2), o = gate(3), before = at.read(step.kept);
    const Floats squashed = tanh(f * before + i * g), of_h = at.read(step.of_h) + at.read(step.of_output);
    const Floats of_c = at.read(step.of_c) + of_h * o * (1.f - squashed * squashed);
    const Floats grads[] = {of_c * g * (i * (1.f - i)), of_c * before * (f * (1.f - f)), of_c * i * (1.f - g * g),
                            of_h * squashed * (o * (1.f - o))};
    SPORO_UNROLL
    for (int index = 0; index < 4; ++index)
      at.write(step.of_input + index * step.gate_stride, unless_faded(grads[index]));
    at.write(step.of_c, unless_faded(of_c * f)), at.write(step.of_h, Floats{});
  });
}

void gru_grad(const CellStepGrad step) {
  for_units(step.units, [&](auto at) {
    const auto gate = [&](int index) { return at.read(step.gates + index * step.gate_stride); };
    const auto write = [&](int index, Floats of_input, Floats of_hidden) {
      at.write(step.of_input + index * step.gate_stride, unless_faded(of_input));
      at.write(step.of_hidden + index * step.gate_stride, unless_faded(of_hidden));
    };
    const Floats reset = gate(0), update = gate(1), fresh = gate(2),
                 of_h = at.read(step.of_h) + at.read(step.of_output);
    const Floats of_fresh = of_h * (1.f - update) * (1.f - fresh * fresh);
    const Floats of_reset = of_fresh * at.read(step.kept) * (reset * (1.f - reset));
    const Floats of_update = of_h * (at.read(step.previous) - fresh) * (update * (1.f - update));
    write(0, of_reset, of_reset), write(1, of_update, of_update), write(2, of_fresh, of_fresh * reset);
    at.write(step.of_h, unless_faded(of_h * update));
  });
}

void step_cell_grad(Cell cell, const CellStepGrad& step) {
  if (cell == Cell::lstm) return lstm_grad(step);
  if (cell == Cell::gru) return gru_grad(step);
  for_units(step.units, [&](auto at) {
    const Floats h = at.read(step.gates), of_h = at.read(step.of_h) + at.read(step.of_output);
    at.write(step.of_input, unless_faded(cell == Cell::tanh ? of_h * (1.f - h * h) : h > 0.f ? of_h : Floats{}));
    at.write(step.of_h, Floats{});
  });
}

}  // namespace

void add_recurrent(Routines& routines) {
  routines.step_cell = step_cell;
  routines.step_cell_grad = step_cell_grad;
}

}  // namespace sporo::simd::SPORO_ISA
