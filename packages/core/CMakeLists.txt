cmake_minimum_required(VERSION 3.20)
project(sporo_core LANGUAGES CXX)

option(SPORO_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(SPORO_EMULATE_AVX512 "Compile the 16-lane code for AVX2, to test it on machines without AVX-512" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
# None of these changes a value. Buffers are reused under other types, and errno and exception flags are never read.
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=off -fno-strict-aliasing -fno-math-errno -fno-trapping-math)

if(SPORO_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_compile_definitions(SPORO_SANITIZE)
  add_compile_options(${sanitizers} -O0 -g1)
  add_link_options(${sanitizers})
endif()

# The inner loops, once for each instruction set. `tile_vectors` is the width of a product's tile in registers.
set(fused_sources activations attention columns depthwise distances fourier functions half_products products quantized
                  recurrent sparse winograd words)  # may use multiply-adds
set(simd_sources arithmetic collect conversions epilogue normalization ordering packing pooling random reductions
                 ${fused_sources})
list(TRANSFORM fused_sources REPLACE ".+" "csrc/simd/\\0.cpp")
list(TRANSFORM simd_sources REPLACE ".+" "csrc/simd/\\0.cpp")
set_source_files_properties(${fused_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

function(add_instruction_set name vector_bytes tile_vectors)
  add_library(${name} OBJECT ${simd_sources})
  target_compile_definitions(${name} PRIVATE SPORO_ISA=${name} SPORO_VECTOR_BYTES=${vector_bytes}
                                             SPORO_TILE_VECTORS=${tile_vectors})
  target_compile_options(${name} PRIVATE -fno-exceptions ${ARGN})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/bindings/*.cpp csrc/kernels/*.cpp csrc/runtime/*.cpp)
pybind11_add_module(_native NO_EXTRAS ${sources} csrc/simd/dispatch.cpp)
target_link_libraries(_native PRIVATE Threads::Threads)
if(NOT SPORO_SANITIZE)
  # Code that only plans is optimised less, to build sooner.
  set_source_files_properties(csrc/bindings/module.cpp csrc/kernels/elementwise/compile.cpp csrc/runtime/machine.cpp
                              PROPERTIES COMPILE_OPTIONS -O1)
endif()

target_precompile_headers(_native PRIVATE <algorithm> <atomic> <cmath> <functional> <memory> <mutex> <optional>
                                          <stdexcept> <string> <vector>)
if(NOT SPORO_SANITIZE)
  # Outside the inner loops, a lower level is as fast and builds sooner.
  target_compile_options(_native PRIVATE -O2 -ftree-vectorize)
  set_source_files_properties(csrc/bindings/module.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()

add_instruction_set(baseline 16 2)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_instruction_set(avx2 32 2 -mavx2 -mfma)
  if(SPORO_EMULATE_AVX512)
    add_instruction_set(avx512 64 4 -mavx2 -mfma)
    target_compile_definitions(_native PRIVATE SPORO_EMULATE_AVX512)
  else()
    add_instruction_set(avx512 64 4 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mprefer-vector-width=512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # GCC's first scheduling pass spills the accumulators of a product.
  add_instruction_set(neon 16 4 $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

install(TARGETS _native LIBRARY DESTINATION sporo)
