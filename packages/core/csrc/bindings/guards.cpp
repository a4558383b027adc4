// The guards on plain dicts, of which a deep network has thousands. `_core/graph/guards.py` lays them out.
#include "bindings/python.h"

namespace sporo::python {
namespace {

// Looks for the key at or after `position`, and leaves that past it. Where the key was last time is tried first, so
// nothing is hashed, and neither the keys nor the values are touched.
PyObject* value_of(PyObject* dict, PyObject* wanted, Py_ssize_t& position, int64_t& hint) {
  PyObject *key, *value;
  if (Py_ssize_t next = hint; next >= position && PyDict_Next(dict, &next, &key, &value) && key == wanted) {
    return position = next, value;
  }
  for (hint = position; PyDict_Next(dict, &position, &key, &value); hint = position) {
    if (key == wanted) return value;
  }
  return nullptr;
}

Object entries_hold(PyObject* const* arguments, Py_ssize_t) {
  constexpr Py_ssize_t kAhead = 48;  // objects, among which the next few dicts are
  if (!PyTuple_CheckExact(arguments[0])) raise_type_error("a tuple", arguments[0]);
  if (!PyByteArray_CheckExact(arguments[1])) raise_type_error("a bytearray", arguments[1]);
  PyObject* const* objects = items_of(arguments[0]);
  auto* numbers = reinterpret_cast<int64_t*>(PyByteArray_AS_STRING(arguments[1]));
  const Py_ssize_t count = std::min(PyTuple_GET_SIZE(arguments[0]), PyByteArray_GET_SIZE(arguments[1]) / 8) / 2 * 2;
  PyObject* dict = nullptr;
  for (Py_ssize_t at = 0, position = 0; at < count; at += 2) {
    if (at + kAhead < count && numbers[at + kAhead]) __builtin_prefetch(objects[at + kAhead]);
    if (numbers[at]) {
      dict = objects[at], position = 0;
      if (!PyDict_CheckExact(dict)) raise_type_error("a dict", dict);
      if (numbers[at + 1] >= 0 && numbers[at + 1] != PyDict_GET_SIZE(dict)) return as_bool(false);
    } else if (!dict || value_of(dict, objects[at], position, numbers[at + 1]) != objects[at + 1]) {
      return as_bool(false);
    }
  }
  return as_bool(true);
}

}  // namespace

bool define_guards(PyObject* module) {
  static PyMethodDef functions[] = {method<entries_hold, 2>("entries_hold"), {}};
  return PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace sporo::python
