// Putting prepared work on a GPU's stream. `_core/backend/cuda/launches.py` prepares it.
#include <cstring>
#include <vector>

#include "bindings/python.h"

namespace sporo::python {
namespace {

using LaunchKernel = int (*)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                             void* stream, void** parameters, void** extra);

// Says that a word is the value of one of the operands, plus what the word holds beforehand.
struct Patch {
  int64_t word, operand, is_double;
};

template <class Item>
std::vector<Item> items_in(PyObject* bytes) {
  if (!PyBytes_CheckExact(bytes)) raise_type_error("bytes", bytes);
  const auto* first = reinterpret_cast<const Item*>(PyBytes_AS_STRING(bytes));
  return {first, first + PyBytes_GET_SIZE(bytes) / sizeof(Item)};
}

int64_t integer_of(PyObject* number) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow) PyErr_Format(PyExc_OverflowError, "the integer %S does not fit in int64.", number);
  if (value == -1 && PyErr_Occurred()) throw Raised();
  return value;
}

std::vector<int64_t> patched(PyObject* given, PyObject* patches, PyObject* mapping, PyObject* operands) {
  std::vector<int64_t> words = items_in<int64_t>(given);
  const std::vector<int64_t> positions = items_in<int64_t>(mapping);
  for (const Patch& patch : items_in<Patch>(patches)) {
    const Object operand(PySequence_GetItem(operands, positions.empty() ? patch.operand : positions[patch.operand]));
    if (patch.is_double) {
      const double value = PyFloat_AsDouble(operand);
      if (value == -1 && PyErr_Occurred()) throw Raised();
      std::memcpy(&words[patch.word], &value, sizeof value);
    } else {
      words[patch.word] += integer_of(operand);
    }
  }
  return words;
}

Object launch(PyObject* const* arguments, Py_ssize_t) {
  PyObject *steps = arguments[1], *mappings = arguments[2], *operands = arguments[3], *stream = arguments[4];
  const auto launch_kernel = reinterpret_cast<LaunchKernel>(integer_of(arguments[0]));
  for (Py_ssize_t at = 0; at < Py_SIZE(steps); ++at) {
    PyObject* const* step = items_of(items_of(steps)[at]);
    std::vector<int64_t> words = patched(step[1], step[2], items_of(mappings)[at], operands);
    const Py_ssize_t count = words.size();
    if (!PyLong_CheckExact(step[0])) {
      const auto item = [&](Py_ssize_t i) { return i < count ? Object(PyLong_FromLongLong(words[i])) : held(stream); };
      call(step[0], items_of(tuple_of(count + 1, item)), count + 1);
      continue;
    }
    std::vector<void*> parameters;
    for (const int64_t start : items_in<int64_t>(step[3])) parameters.push_back(&words[start]);
    void *function = reinterpret_cast<void*>(integer_of(step[0])), *queue = reinterpret_cast<void*>(integer_of(stream));
    const unsigned blocks = integer_of(step[4]), threads = integer_of(step[5]);
    const int status = [&] {
      const WithoutGil while_the_queue_is_full;
      return launch_kernel(function, blocks, 1, 1, threads, 1, 1, 0, queue, parameters.data(), nullptr);
    }();
    if (status) return Object(PyLong_FromLong(status));
  }
  return Object(PyLong_FromLong(0));
}

}  // namespace

bool define_launches(PyObject* module) {
  static PyMethodDef functions[] = {method<launch, 5>("launch"), {}};
  return PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace sporo::python
