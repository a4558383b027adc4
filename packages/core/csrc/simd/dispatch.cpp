#include "simd/dispatch.h"

#include <atomic>

#include "runtime/shape.h"

namespace sporo::simd {

#define SPORO_DECLARE(isa) \
  namespace isa {          \
  Routines collect();      \
  }
SPORO_DECLARE(avx512)
SPORO_DECLARE(avx2)
SPORO_DECLARE(neon)
SPORO_DECLARE(baseline)

namespace {

const std::vector<Routines>& supported() {
  static const auto& all = *[] {
    auto* found = new std::vector<Routines>;  // never destroyed: a thread may still run a kernel at exit
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#ifdef SPORO_EMULATE_AVX512
    const bool has_avx512 = has_avx2;
#else
    const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
#endif
    if (has_avx512) found->push_back(avx512::collect());
    if (has_avx2) found->push_back(avx2::collect());
#elif defined(__aarch64__)
    found->push_back(neon::collect());
#endif
    found->push_back(baseline::collect());
    return found;
  }();
  return all;
}

std::atomic<size_t> chosen{0};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Routines& each : supported()) names.push_back(each.name);
  return names;
}

void use_instruction_set(const std::string& name) {
  std::string known;
  for (size_t i = 0; i < supported().size(); ++i) {
    if (name == supported()[i].name) return void(chosen = i);
    known += (i ? ", " : "") + std::string(supported()[i].name);
  }
  refuse("this machine cannot run the instruction set '" + name + "'; it can run " + known);
}

const Routines& routines() { return supported()[chosen]; }

}  // namespace sporo::simd
