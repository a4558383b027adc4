// Conversions between the types of memory and those of registers. They touch exactly `count` items.
#include "simd/elementary.h"
#include "simd/halves.h"

namespace sporo::simd::SPORO_ISA {
namespace {

template <class From, class To, To (*convert)(From)>
bool map(const Step& step, void* const* values, int64_t count) {
  const From* in = static_cast<const From*>(values[step.arguments[0]]);
  To* out = static_cast<To*>(values[step.result]);
  for (int64_t i = 0; i < count; ++i) out[i] = convert(in[i]);
  return true;
}

template <class From, class To>
SPORO_INLINE To cast(From x) {
  return static_cast<To>(x);
}

template <class From, class To>
SPORO_INLINE To is_nonzero(From x) {
  return x != 0;
}

template <class From>
SPORO_INLINE int64_t saturate(From x) {
  constexpr From kLimit = 0x1p63;
  return x != x ? 0 : x >= kLimit ? INT64_MAX : x <= -kLimit ? INT64_MIN : static_cast<int64_t>(x);
}

SPORO_INLINE float from_bfloat16(uint16_t half) { return bit_cast<float>(uint32_t{half} << 16); }
SPORO_INLINE int64_t saturate(uint16_t half) { return saturate(from_bfloat16(half)); }

// The two vectors of numbers that start at an item. A uint16_t is a bfloat16, of which the compiler would convert
// words. That takes more shuffles than to pick their halves.
template <class T>
SPORO_INLINE void load_two(const T* in, Vector<T>* x) {
  x[0] = load(in), x[1] = load(in + SPORO_VECTOR_BYTES / sizeof(T));
}
SPORO_INLINE void load_two(const uint16_t* in, Floats* x) {
  x[0] = bit_cast<Floats>(picked<2 * kLanes, 0, 1, 2 * kLanes>(Halves{}, load(in)));
  x[1] = bit_cast<Floats>(picked<2 * kLanes, kLanes, 1, 2 * kLanes>(Halves{}, load(in)));
}

bool widen_bfloat16(const Step& step, void* const* values, int64_t count) {
  const auto* in = static_cast<const uint16_t*>(values[step.arguments[0]]);
  float* out = static_cast<float*>(values[step.result]);
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    Floats x[2];
    load_two(in + i, x);
    __builtin_prefetch(in + i + count);  // what the next call is likely to read
    store(out + i, x[0]), store(out + i + kLanes, x[1]);
  }
  for (; i < count; ++i) out[i] = from_bfloat16(in[i]);
  return true;
}

bool round_to_bfloat16(const Step& step, void* const* values, int64_t count) {
  const float* in = static_cast<const float*>(values[step.arguments[0]]);
  auto* out = static_cast<uint16_t*>(values[step.result]);
  const auto rounded = [](Floats x) { return bit_cast<Halves>(rounded_words<Bits>(x)); };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    store(out + i, picked<2 * kLanes, 1, 4, 2>(rounded(load(in + i)), rounded(load(in + i + kLanes))));
  }
  for (; i < count; ++i) out[i] = rounded_words<uint32_t>(in[i]) >> 16;
  return true;
}

bool widen_float16(const Step& step, void* const* values, int64_t count) {
  const auto* in = static_cast<const uint16_t*>(values[step.arguments[0]]);
  float* out = static_cast<float*>(values[step.result]);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, load_as<DType::float16>(in + i));
  for (; i < count; ++i) out[i] = from_float16(in[i]);
  return true;
}

bool round_to_float16(const Step& step, void* const* values, int64_t count) {
  const float* in = static_cast<const float*>(values[step.arguments[0]]);
  auto* out = static_cast<uint16_t*>(values[step.result]);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store_as<DType::float16>(out + i, load(in + i));
  for (; i < count; ++i) out[i] = to_float16(in[i]);
  return true;
}

// Saturates to int64 and then wraps, which takes a single instruction for a vector of numbers within int32.
template <class From, class To, class Wide = From>
bool truncate(const Step& step, void* const* values, int64_t count) {
  constexpr int kWidth = SPORO_VECTOR_BYTES / sizeof(Wide);
  const From* in = static_cast<const From*>(values[step.arguments[0]]);
  To* out = static_cast<To*>(values[step.result]);
  const auto one_by_one = [=](int64_t first, int64_t end) {
    for (int64_t j = first; j < end; ++j) out[j] = static_cast<To>(saturate(in[j]));
  };
  int64_t i = 0;
  for (; i + 2 * kWidth <= count; i += 2 * kWidth) {
    Vector<Wide> x[2];
    load_two(in + i, x);
    const auto sizes = bit_cast<IntegersOf<Vector<Wide>>>(magnitude(x[0])),
               others = bit_cast<decltype(sizes)>(magnitude(x[1]));
    const auto largest = bit_cast<Vector<Wide>>(sizes > others ? sizes : others);  // NaN has the largest bits
    if (__builtin_expect(any_lane(~(largest < Wide{0x1p31})), false)) {
      one_by_one(i, i + 2 * kWidth);
      continue;
    }
    using Whole = Vector<int32_t, kWidth>;
    const Whole low = __builtin_convertvector(x[0], Whole), high = __builtin_convertvector(x[1], Whole);
    if constexpr (sizeof(To) == 2) {
      store(out + i, picked<2 * kLanes, 0, 4, 2>(bit_cast<Halves>(low), bit_cast<Halves>(high)));
    } else {
      store(out + i, __builtin_convertvector(low, Vector<To, kWidth>));
      store(out + i + kWidth, __builtin_convertvector(high, Vector<To, kWidth>));
    }
  }
  one_by_one(i, count);
  return true;
}

template <class From, class To, bool kIsBool>
constexpr Operation between() {
  constexpr bool kFromFloat = From(0.5) != 0, kToFloat = To(0.5) != 0;
  if constexpr (kIsBool) {
    return map<From, To, is_nonzero<From, To>>;
  } else if constexpr (kFromFloat && !kToFloat) {
    if constexpr (2 * sizeof(To) >= sizeof(From)) return truncate<From, To>;
    return nullptr;
  } else {
    return map<From, To, cast<From, To>>;
  }
}

// Integers wrap, so those of one size are written alike.
template <class From, bool kIsBool = false>
Operation conversion_to(DType to) {
  switch (to) {
    case DType::boolean:
      return between<From, uint8_t, true>();
    case DType::int8:
    case DType::uint8:
      return between<From, uint8_t, kIsBool>();
    case DType::int16:
    case DType::uint16:
      return between<From, uint16_t, kIsBool>();
    case DType::int32:
    case DType::uint32:
      return between<From, uint32_t, kIsBool>();
    case DType::int64:
      return between<From, int64_t, kIsBool>();
    case DType::float32:
      return between<From, float, kIsBool>();
    case DType::float64:
      return between<From, double, kIsBool>();
    default:
      return nullptr;
  }
}

// Halves convert only to and from float32, and bfloat16 also to int16 and int32. Other floats convert to no integer
// of less than half their width.
Operation conversion(DType from, DType to) {
  switch (from) {
    case DType::boolean:
      return conversion_to<uint8_t, true>(to);
    case DType::int8:
      return conversion_to<int8_t>(to);
    case DType::int16:
      return conversion_to<int16_t>(to);
    case DType::int32:
      return conversion_to<int32_t>(to);
    case DType::int64:
      return conversion_to<int64_t>(to);
    case DType::uint8:
      return conversion_to<uint8_t>(to);
    case DType::uint16:
      return conversion_to<uint16_t>(to);
    case DType::uint32:
      return conversion_to<uint32_t>(to);
    case DType::float16:
      return to == DType::float32 ? widen_float16 : nullptr;
    case DType::bfloat16:
      if (to == DType::int16) return truncate<uint16_t, uint16_t, float>;
      if (to == DType::int32) return truncate<uint16_t, uint32_t, float>;
      return to == DType::float32 ? widen_bfloat16 : nullptr;
    case DType::float64:
      return conversion_to<double>(to);
    default:
      if (to == DType::bfloat16) return round_to_bfloat16;
      return to == DType::float16 ? round_to_float16 : conversion_to<float>(to);
  }
}

}  // namespace

void add_conversions(Routines& routines) { routines.conversion = conversion; }

}  // namespace sporo::simd::SPORO_ISA
