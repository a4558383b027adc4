// The executor: kernels that run in order over one list of buffers.
#pragma once

#include <memory>

#include "runtime/kernel.h"

namespace sporo {

class Program {
 public:
  struct Place {
    int64_t position, offset;  // in the caller's list, and in bytes
  };
  struct Need {
    Slot slot;
    bool written = false;
  };

  void append(std::shared_ptr<const Kernel> kernel, std::vector<Place> places);

  // What each buffer of the list must offer. The caller checks this once, so the steps check nothing.
  const std::vector<Need>& needs() const { return needs_; }

  // `step` follows the run, so after an exception it names the kernel that threw.
  void run(void* const* buffers, int64_t& step) const;

 private:
  struct Step {
    std::shared_ptr<const Kernel> kernel;
    std::vector<Place> places;
  };

  std::vector<Step> steps_;
  std::vector<Need> needs_;
  size_t most_buffers_ = 0;
};

}  // namespace sporo
