#pragma once

#include <string>

#include "runtime/shape.h"
#include "simd/routines.h"

namespace sporo {

using simd::DType;

struct DTypeInfo {
  const char* name;
  int item_size;
  DType computed_as;
};

// In the order of DType.
inline constexpr DTypeInfo kDTypes[] = {
    {"bool", 1, DType::int64},       {"int8", 1, DType::int64},      {"int16", 2, DType::int64},
    {"int32", 4, DType::int64},      {"int64", 8, DType::int64},     {"uint8", 1, DType::int64},
    {"uint16", 2, DType::int64},     {"uint32", 4, DType::int64},    {"float16", 2, DType::float32},
    {"bfloat16", 2, DType::float32}, {"float32", 4, DType::float32}, {"float64", 8, DType::float64},
};

inline const DTypeInfo& info(DType type) { return kDTypes[static_cast<int>(type)]; }

inline DType parse_dtype(const std::string& name) {
  for (const DTypeInfo& each : kDTypes) {
    if (name == each.name) return static_cast<DType>(&each - kDTypes);
  }
  refuse("the engine cannot compute with the dtype '" + name + "'");
}

// Also knows the dtypes that the engine only moves.
inline int64_t item_size_of(const std::string& dtype) {
  if (dtype == "uint64" || dtype == "complex64") return 8;
  return dtype == "complex128" ? 16 : info(parse_dtype(dtype)).item_size;
}

// Null if there is none of that name for the type.
inline const simd::NamedOperation* find_operation(const simd::NamedOperation* list, const std::string& name,
                                                  DType type) {
  for (; list->name; ++list) {
    if (list->type == type && name == list->name) return list;
  }
  return nullptr;
}

// Stands for any item of that size, where items are only moved.
struct Bytes16 {
  uint64_t halves[2];
};

// Calls `visit` with a value of a plain type that has this size.
template <class Visit>
auto with_item_type(int64_t item_size, const Visit& visit) {
  if (item_size == 1) return visit(uint8_t{});
  if (item_size == 2) return visit(uint16_t{});
  if (item_size == 4) return visit(uint32_t{});
  if (item_size == 8) return visit(uint64_t{});
  if (item_size == 16) return visit(Bytes16{});
  refuse("an item has 1, 2, 4, 8 or 16 bytes, not " + std::to_string(item_size));
}

}  // namespace sporo
