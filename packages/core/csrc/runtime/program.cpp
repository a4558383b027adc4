#include "runtime/program.h"

#include <cstring>

namespace sporo {

Program::Program(std::vector<std::shared_ptr<const Kernel>> kernels, const Ints& code, const Ints& offsets)
    : kernels_(std::move(kernels)) {
  constexpr int64_t kMaxBuffers = 1 << 24;
  const auto fail = [&](const std::string& problem) {
    refuse("Program: step " + std::to_string(steps_.size()) + " " + problem);
  };
  places_.reserve(code.size() / 2);
  for (size_t next = 0; next < code.size();) {
    const auto kind = static_cast<size_t>(code[next++]);
    const Kernel* kernel = kind < kernels_.size() ? kernels_[kind].get() : nullptr;
    if (!kernel) fail("has no kernel");
    if (code.size() - next < 2 * kernel->slots.size())
      fail("needs " + std::to_string(kernel->slots.size()) + " buffers");
    const size_t first = places_.size();
    for (size_t i = 0; i < kernel->slots.size(); ++i, next += 2) {
      const int64_t position = code[next], block = code[next + 1];
      const Slot& slot = kernel->slots[i];
      if (position < 0 || position >= kMaxBuffers) fail("has the bad position " + std::to_string(position));
      if (static_cast<size_t>(block) >= offsets.size()) fail("has no offset " + std::to_string(block));
      const int64_t offset = offsets[block];
      if (offset < 0 || offset > kMaxSize || offset & (slot.alignment - 1)) {
        fail("has the negative, huge or misaligned offset " + std::to_string(offset));
      }
      if (needs_.size() <= static_cast<size_t>(position)) needs_.resize(position + 1);
      needs_[position].slot.include({offset + slot.bytes, slot.alignment});
      needs_[position].written |= i >= kernel->input_count;
      places_.push_back({position, offset});
    }
    most_buffers_ = std::max(most_buffers_, kernel->slots.size());
    steps_.push_back({kernel, first});
  }
}

void Program::run(void* const* buffers, int64_t& step) const {
  const int threads = thread_count();
  int64_t scratch_bytes = 0;
  for (const Step& each : steps_) scratch_bytes = std::max(scratch_bytes, each.kernel->scratch_bytes(threads));
  const Scratch scratch(scratch_bytes), table(most_buffers_ * sizeof(void*));
  void** pointers = reinterpret_cast<void**>(table.data());
  for (step = 0; step < static_cast<int64_t>(steps_.size()); ++step) {
    run_step(steps_[step], buffers, pointers, scratch.data(), threads);
  }
}

void Program::run_step(const Step& step, void* const* buffers, void** pointers, char* scratch, int threads) const {
  for (size_t i = 0; i < step.kernel->slots.size(); ++i) {
    const auto [position, offset] = places_[step.first_place + i];
    pointers[i] = static_cast<char*>(buffers[position]) + offset;
  }
  step.kernel->run(pointers, scratch, threads);
}

Kernel Program::as_kernel(size_t input_count, const std::vector<const void*>& constants,
                          const Ints& output_sizes) const {
  constexpr int64_t kSmallArena = 32 << 10;
  const size_t first_output = input_count + constants.size(), arena_position = first_output + output_sizes.size();
  require(needs_.size() <= arena_position + 1, "Program: a step uses a buffer beyond the arena");
  std::vector<Need> needs = needs_;
  needs.resize(arena_position + 1);

  Kernel kernel({}, {});
  std::vector<std::vector<int64_t>> copies;  // in words, which are as aligned as any slot asks
  for (size_t i = 0; i < arena_position; ++i) {
    Slot slot = needs[i].slot;
    require(i >= first_output || !needs[i].written, "Program: a kernel cannot write to its inputs");
    if (i < input_count) {
      kernel.add_input(slot);
    } else if (i < first_output) {
      copies.emplace_back(slot.bytes / sizeof(int64_t) + 1);
      if (slot.bytes) std::memcpy(copies.back().data(), constants[i - input_count], slot.bytes);
    } else {
      slot.include(slot_of(1, {output_sizes[i - first_output]}));
      kernel.slots.push_back(slot);
    }
  }

  const Part<char> arena(kernel.shared_scratch, {needs.back().slot.bytes});
  const Part<void*> list(kernel.shared_scratch, {static_cast<int64_t>(needs.size() + most_buffers_)});
  int64_t most_shared = 0;
  kernel.is_unbounded = needs.back().slot.bytes > kSmallArena;
  for (const Step& step : steps_) {
    most_shared = std::max(most_shared, step.kernel->shared_scratch);
    kernel.thread_scratch = std::max(kernel.thread_scratch, step.kernel->thread_scratch);
    kernel.can_fail |= step.kernel->can_fail;
    kernel.is_unbounded |= step.kernel->is_unbounded;
  }
  const Part<char> rest(kernel.shared_scratch, {most_shared});  // last, so that the threads' scratch follows it

  kernel.body = [=, program = *this, copies = std::move(copies)](const Call& call) {
    void** const buffers = list.in(call.shared_scratch);
    void** next = std::copy_n(call.buffers, input_count, buffers);
    for (const std::vector<int64_t>& copy : copies) *next++ = const_cast<int64_t*>(copy.data());
    next = std::copy_n(call.buffers + input_count, arena_position - first_output, next);
    *next++ = arena.in(call.shared_scratch);
    for (const Step& step : program.steps_) {
      program.run_step(step, buffers, next, rest.in(call.shared_scratch), call.threads);
    }
  };
  return kernel;
}

}  // namespace sporo
