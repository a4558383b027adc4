// The module sporo._native. Planning is rare, so it goes through pybind11.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/objects.h"
#include "kernels/kernels.h"
#include "runtime/arena.h"
#include "runtime/machine.h"
#include "simd/dispatch.h"

namespace py = pybind11;
using namespace py::literals;

template <>
struct py::detail::type_caster<sporo::Kernel> {
  static constexpr auto name = const_name("Kernel");

  static handle cast(sporo::Kernel&& kernel, return_value_policy, handle) {
    return sporo::python::new_kernel(std::make_shared<const sporo::Kernel>(std::move(kernel)));
  }
};

namespace sporo::python {
namespace {

// An array of int64 is copied whole, which takes a fraction of the time that its items would one by one.
Ints ints_of(py::handle given) {
  if (!PyObject_CheckBuffer(given.ptr())) return given.cast<Ints>();
  const py::buffer_info array = py::reinterpret_borrow<py::buffer>(given).request();
  if (array.ndim != 1 || array.format != "q" || array.strides[0] != sizeof(int64_t)) return given.cast<Ints>();
  const auto* first = static_cast<const int64_t*>(array.ptr);
  return Ints(first, first + array.size);
}

PyObject* construct_program(PyTypeObject*, PyObject* arguments, PyObject* keywords) try {
  if (PyTuple_GET_SIZE(arguments) != 3 || (keywords && PyDict_GET_SIZE(keywords))) throw py::cast_error();
  const auto objects = py::handle(PyTuple_GET_ITEM(arguments, 0)).cast<std::vector<py::object>>();
  std::vector<std::shared_ptr<const Kernel>> kernels;
  for (const py::object& kernel : objects) {
    if (!kernel.is_none() && !Py_IS_TYPE(kernel.ptr(), kernel_type)) throw py::cast_error();
    kernels.push_back(kernel.is_none() ? nullptr : kernel_of(kernel.ptr()));
  }
  const Ints code = ints_of(PyTuple_GET_ITEM(arguments, 1)), offsets = ints_of(PyTuple_GET_ITEM(arguments, 2));
  return new_program(std::make_unique<Program>(std::move(kernels), code, offsets));
} catch (const py::cast_error&) {
  return PyErr_Format(PyExc_TypeError, "Program takes a sequence of Kernels, and two sequences of integers");
} catch (py::error_already_set& error) {
  error.restore();
  return nullptr;
} catch (const std::exception&) {
  return raise_current_exception();
}

void add_type(py::module_& module, PyTypeObject* type) {
  if (!type || PyModule_AddType(module.ptr(), type) != 0) throw py::error_already_set();
}

void define_runtime(py::module_& module) {
  add_type(module, make_buffer_type());
  add_type(module, make_kernel_type());
  add_type(module, make_program_type(construct_program));
  if (!define_dispatch(module.ptr()) || !define_tape(module.ptr()) || !define_trees(module.ptr()) ||
      !define_guards(module.ptr()) || !define_writes(module.ptr()) || !define_launches(module.ptr()))
    throw py::error_already_set();
  module.def(
      "lay_out", [](py::handle events, const Ints& sizes) { return lay_out(ints_of(events), sizes); }, "events"_a,
      "sizes"_a);
  module.def("instruction_sets", simd::instruction_sets);
  module.def("instruction_set", [] { return simd::routines().name; });
  module.def("use_instruction_set", simd::use_instruction_set, "name"_a);
  module.def("available_cores", available_cores);
  module.def("thread_count", thread_count);
  module.def("set_thread_count", set_thread_count, "count"_a);
  module.def("memory_stats", [] {
    const MemoryStats stats = memory_stats();
    return py::dict("in_use"_a = stats.in_use, "peak"_a = stats.peak, "cached"_a = stats.cached);
  });
  module.def("reset_peak_memory", reset_peak_memory);
  module.def("empty_cache", empty_cache);
}

void define_kernels(py::module_& module) {
  module.def("elementwise", plan_elementwise, "input_count"_a, "loops"_a);
  module.def("copy", plan_copy, "item_size"_a, "input_count"_a, "output_size"_a, "regions"_a);
  module.def("reduce", plan_reduce, "operation"_a, "dtype"_a, "shape"_a, "axes"_a, "stays_wide"_a = false,
             "part"_a = Placement());
  module.def("arg_reduce", plan_arg_reduce, "operation"_a, "dtype"_a, "outer"_a, "size"_a, "inner"_a,
             "gives_values"_a = false, "part"_a = Placement());
  module.def("sum_terms", plan_sum_terms, "term"_a, "dtype"_a, "shape"_a, "axes"_a, "has_centres"_a,
             "part"_a = Placement());
  module.def("scan", plan_scan, "operation"_a, "dtype"_a, "outer"_a, "size"_a, "inner"_a, "reverse"_a);
  module.def("sort", plan_sort, "dtype"_a, "outer"_a, "size"_a, "inner"_a, "count"_a, "descending"_a, "gives_values"_a,
             "narrow_positions"_a);
  module.def("median", plan_median, "dtype"_a, "outer"_a, "size"_a, "inner"_a, "skips_nan"_a);
  module.def("search", plan_search, "dtype"_a, "rows"_a, "size"_a, "count"_a, "right"_a);
  module.def("nonzero", plan_nonzero, "shape"_a, "count"_a);
  module.def("compress", plan_compress, "item_size"_a, "size"_a, "count"_a);
  module.def("tally", plan_tally, "count"_a, "bins"_a, "weights"_a);
  module.def("histogram", plan_histogram, "dtype"_a, "count"_a, "bins"_a);
  module.def("sparse_product", plan_sparse_product, "count"_a, "height"_a, "depth"_a, "width"_a, "are_rows_sorted"_a);
  module.def("sampled_product", plan_sampled_product, "count"_a, "height"_a, "depth"_a, "width"_a);
  module.def("distances", plan_distances, "dtype"_a, "batch"_a, "m"_a, "n"_a, "depth"_a, "order"_a);
  module.def("pulls", plan_pulls, "dtype"_a, "batch"_a, "m"_a, "n"_a, "depth"_a, "order"_a, "transposed"_a);
  module.def("suppress", plan_suppress, "dtype"_a, "count"_a, "threshold"_a);
  module.def("ramp", plan_ramp, "dtype"_a, "count"_a);
  module.def("wrap_index", plan_wrap_index, "count"_a, "size"_a);
  module.def("check_index", plan_check_index, "count"_a, "size"_a, "noun"_a = "index");
  module.def("take", plan_take, "item_size"_a, "outer"_a, "size"_a, "inner"_a, "count"_a);
  module.def("put", plan_put, "dtype"_a, "operation"_a, "outer"_a, "size"_a, "inner"_a, "count"_a);
  module.def("take_along", plan_take_along, "item_size"_a, "shape"_a, "strides"_a, "axis"_a, "index_shape"_a);
  module.def("put_along", plan_put_along, "dtype"_a, "operation"_a, "shape"_a, "strides"_a, "axis"_a, "index_shape"_a,
             "has_one_update"_a);
  module.def("normalize", plan_normalize, "shape"_a, "eps"_a, "measures"_a, "residual"_a, "activation"_a,
             "dtype"_a = "float32");
  module.def("normalize_grad", plan_normalize_grad, "shape"_a, "eps"_a, "activation"_a, "dtype"_a = "float32");
  module.def("layer_norm", plan_layer_norm, "rows"_a, "width"_a, "eps"_a, "dtype"_a = "float32", "centres"_a = true);
  module.def("layer_norm_grad", plan_layer_norm_grad, "rows"_a, "width"_a, "eps"_a, "dtype"_a = "float32",
             "centres"_a = true);
  module.def("softmax", plan_softmax, "outer"_a, "size"_a, "log"_a, "inner"_a = 1, "dtype"_a = "float32");
  module.def("softmax_grad", plan_softmax_grad, "outer"_a, "size"_a, "log"_a, "inner"_a = 1, "dtype"_a = "float32");
  module.def("cross_entropy", plan_cross_entropy, "rows"_a, "classes"_a, "ignore_index"_a);
  module.def("cross_entropy_grad", plan_cross_entropy_grad, "rows"_a, "classes"_a, "ignore_index"_a);
  module.def("fourier", plan_fourier, "dtype"_a, "outer"_a, "length"_a, "inner"_a, "is_inverse"_a, "has_real_input"_a,
             "has_real_output"_a);
  module.def("factors", plan_factors, "operation"_a, "dtype"_a, "batch"_a, "rows"_a, "columns"_a, "count"_a);
  module.def("random_uniform", plan_random_uniform, "count"_a);
  module.def("random_mask", plan_random_mask, "count"_a, "chance"_a);
  module.def("random_integers", plan_random_integers, "count"_a, "low"_a, "span"_a);
  module.def("recurrence", plan_recurrence, "cell"_a, "shape"_a, "reverse"_a, "is_coarse"_a = false);
  module.def("recurrence_grad", plan_recurrence_grad, "cell"_a, "shape"_a, "reverse"_a, "is_coarse"_a = false);
  module.def("alignment", plan_alignment, "steps"_a, "batch"_a, "width"_a);
  module.def("alignment_grad", plan_alignment_grad, "steps"_a, "batch"_a, "width"_a);
  module.def("attention", plan_attention, "shape"_a, "strides"_a, "options"_a, "storage"_a);
  module.def("attention_grad", plan_attention_grad, "shape"_a, "strides"_a, "options"_a, "storage"_a);
  module.def("require", plan_require, "count"_a, "message"_a);
  module.def("foreign", plan_foreign, "address"_a, "dtypes"_a, "shapes"_a, "input_count"_a);
  module.def("quantized_matmul", plan_quantized_matmul, "m"_a, "k"_a, "n"_a, "bits"_a, "dtype"_a);
  module.def("matmul", plan_matmul, "batch"_a, "m"_a, "k"_a, "n"_a, "a_strides"_a, "b_strides"_a, "epilogue"_a,
             "dtype"_a = "float32", "is_coarse"_a = false, "sequel"_a = py::none(), "sums_rows_of_a"_a = false);
  module.def("conv", plan_conv, "batch"_a, "in_channels"_a, "out_channels"_a, "groups"_a, "window"_a, "tile"_a,
             "epilogue"_a, "dtype"_a = "float32", "is_coarse"_a = false);
  module.def("conv_input_grad", plan_conv_input_grad, "batch"_a, "in_channels"_a, "out_channels"_a, "groups"_a,
             "window"_a, "tile"_a, "epilogue"_a, "dtype"_a = "float32", "is_coarse"_a = false);
  module.def("conv_weight_grad", plan_conv_weight_grad, "batch"_a, "in_channels"_a, "out_channels"_a, "groups"_a,
             "window"_a, "tile"_a, "dtype"_a = "float32", "is_coarse"_a = false);
  module.def("max_pool", plan_max_pool, "batch"_a, "channels"_a, "window"_a, "dtype"_a = "float32");
  module.def("max_pool_grad", plan_max_pool_grad, "batch"_a, "channels"_a, "input_size"_a, "output_size"_a,
             "dtype"_a = "float32");
  module.def("bin_maxima", plan_bin_maxima, "dtype"_a, "maps"_a, "sizes"_a, "counts"_a, "widths"_a, "steps"_a,
             "per_map"_a);
  module.def("sample", plan_sample, "batch"_a, "channels"_a, "size"_a, "points"_a);
  module.def("sample_grad", plan_sample_grad, "batch"_a, "channels"_a, "size"_a, "points"_a);
  module.def("sample_slopes", plan_sample_slopes, "batch"_a, "channels"_a, "size"_a, "points"_a);
  module.def("blend", plan_blend, "outer"_a, "size"_a, "inner"_a, "count"_a, "taps"_a, "transposed"_a);
  module.def("sum_pool", plan_sum_pool, "batch"_a, "channels"_a, "window"_a, "dtype"_a = "float32");
  module.def("sum_pool_grad", plan_sum_pool_grad, "batch"_a, "channels"_a, "window"_a, "dtype"_a = "float32");
}

}  // namespace
}  // namespace sporo::python

PYBIND11_MODULE(_native, module) {
  sporo::python::define_runtime(module);
  sporo::python::define_kernels(module);
}
