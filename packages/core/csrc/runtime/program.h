// The executor: kernels that run in order over one list of buffers.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace sporo {

class Program {
 public:
  struct Need {
    Slot slot;
    bool written = false;
  };

  // The code of a step is its position in `kernels`, and then for each of its buffers a position in the caller's list
  // and one in `offsets`. A kernel that no step uses may be null.
  Program(std::vector<std::shared_ptr<const Kernel>> kernels, const Ints& code, const Ints& offsets);

  // What each buffer of the list must offer. The caller checks this once, so the steps check nothing.
  const std::vector<Need>& needs() const { return needs_; }

  // `step` follows the run, so after an exception it names the kernel that threw.
  void run(void* const* buffers, int64_t& step) const;

  // One kernel that runs all the steps, where the list is the inputs, the constants, the outputs and an arena.
  Kernel as_kernel(size_t input_count, const std::vector<const void*>& constants, const Ints& output_sizes) const;

 private:
  struct Place {
    int64_t position, offset;  // in the caller's list, and in bytes
  };
  struct Step {
    const Kernel* kernel;
    size_t first_place;
  };

  void run_step(const Step& step, void* const* buffers, void** pointers, char* scratch, int threads) const;

  std::vector<std::shared_ptr<const Kernel>> kernels_;
  std::vector<Step> steps_;
  std::vector<Place> places_;
  std::vector<Need> needs_;
  size_t most_buffers_ = 0;
};

}  // namespace sporo
