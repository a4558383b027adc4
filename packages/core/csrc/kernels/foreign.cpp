// Calls a C function that has MindSpore's signature for ahead-of-time custom operators.
#include "kernels/dtype.h"
#include "kernels/kernels.h"

namespace sporo {

Kernel plan_foreign(uintptr_t address, const std::vector<std::string>& dtypes, const std::vector<Ints>& shapes,
                    int64_t input_count) {
  using Function = int (*)(int, void**, int*, int64_t**, const char**, void*, void*);
  const int64_t count = dtypes.size();
  require(address != 0, "foreign: the address is null");
  require(shapes.size() == dtypes.size(), "foreign: each buffer needs one dtype and one shape");
  require(input_count >= 0 && input_count < count, "foreign: input_count must leave at least one output");
  std::vector<Slot> slots;
  int64_t extent_count = 0;
  for (int64_t i = 0; i < count; ++i) {
    slots.push_back(slot_of(item_size_of(dtypes[i]), shapes[i]));
    extent_count += shapes[i].size();
  }
  Kernel kernel({slots.begin(), slots.begin() + input_count}, {slots.begin() + input_count, slots.end()});
  kernel.can_fail = true;
  // The function may write to its arguments, so each call gets its own.
  const Part<void*> pointers(kernel.shared_scratch, {count});
  const Part<int> ranks(kernel.shared_scratch, {count});
  const Part<int64_t*> shape_pointers(kernel.shared_scratch, {count});
  const Part<const char*> names(kernel.shared_scratch, {count});
  const Part<int64_t> extents(kernel.shared_scratch, {extent_count});
  kernel.is_unbounded = true;
  kernel.body = [=](const Call& call) {
    char* const scratch = call.shared_scratch;
    int64_t* next = extents.in(scratch);
    for (int64_t i = 0; i < count; ++i) {
      pointers.in(scratch)[i] = call.buffers[i];
      ranks.in(scratch)[i] = static_cast<int>(shapes[i].size());
      names.in(scratch)[i] = dtypes[i].c_str();
      shape_pointers.in(scratch)[i] = next;
      next = std::copy(shapes[i].begin(), shapes[i].end(), next);
    }
    const int code = reinterpret_cast<Function>(address)(static_cast<int>(count), pointers.in(scratch),
                                                         ranks.in(scratch), shape_pointers.in(scratch),
                                                         names.in(scratch), /*stream=*/nullptr, /*extra=*/nullptr);
    if (code != 0) throw std::runtime_error("the custom operator returned the error code " + std::to_string(code));
  };
  return kernel;
}

}  // namespace sporo
