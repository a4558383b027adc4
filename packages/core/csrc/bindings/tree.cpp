// Nested tuples, lists and dicts, taken apart and put together again. `_core/base/tree.py` describes a structure.
#include "bindings/python.h"

namespace sporo::python {
namespace {

// Makes a container that holds itself a RecursionError.
struct Nested {
  Nested() {
    if (Py_EnterRecursiveCall(" in nested containers")) throw Raised();
  }
  ~Nested() { Py_LeaveRecursiveCall(); }
};

PyTypeObject* composite_type;

Object collect(PyObject* tree, PyObject* leaves) {
  if (PyObject_TypeCheck(tree, composite_type)) {
    static const Name taken_apart("_taken_apart");
    const Object flat(PySequence_Tuple(taken_apart.call({tree})));
    const Object builder(PySequence_GetItem(flat, 0));
    const auto part = [&](Py_ssize_t i) { return collect(items_of(flat)[i + 1], leaves); };
    return tuple_of({builder, Py_None, tuple_of(PyTuple_GET_SIZE(flat.get()) - 1, part)});
  }
  PyObject* kind = reinterpret_cast<PyObject*>(Py_TYPE(tree));
  const bool is_dict = PyDict_CheckExact(tree) || PyODict_CheckExact(tree);
  if (!is_dict && !is_sequence(tree)) {
    succeeded(PyList_Append(leaves, tree));
    return held(Py_None);
  }
  const Nested nested;
  const Object keys = is_dict ? Object(PySequence_Tuple(tree)) : held(Py_None);
  const Object children(PySequence_Tuple(is_dict ? Object(PyMapping_Values(tree)) : held(tree)));
  const auto part = [&](Py_ssize_t i) { return collect(items_of(children)[i], leaves); };
  return tuple_of({kind, keys, tuple_of(PyTuple_GET_SIZE(children.get()), part)});
}

Object build(PyObject* structure, PyObject* leaves) {
  if (structure == Py_None) {
    PyObject* leaf = running_python([&] { return PyIter_Next(leaves); });
    if (!leaf && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "there are too few leaves for the structure");
    return Object(leaf);
  }
  if (!PyTuple_Check(structure) || PyTuple_GET_SIZE(structure) != 3) raise_type_error("a structure", structure);
  const Nested nested;
  PyObject *kind = items_of(structure)[0], *keys = items_of(structure)[1], *parts = items_of(structure)[2];
  PyObject* const* each = items_of(parts);
  const Py_ssize_t count = PyTuple_GET_SIZE(parts);
  Object children = tuple_of(count, [&](Py_ssize_t i) { return build(each[i], leaves); });
  if (keys != Py_None) return call(kind, {call(reinterpret_cast<PyObject*>(&PyZip_Type), {keys, children})});
  if (is_exactly(children, kind)) return children;
  if (kind == reinterpret_cast<PyObject*>(&PyList_Type)) return Object(PySequence_List(children));
  return call(kind, items_of(children), count);
}

Object flatten(PyObject* const* arguments, Py_ssize_t) {
  const Object leaves(PyList_New(0));
  return tuple_of({leaves, collect(arguments[0], leaves)});
}

Object unflatten(PyObject* const* arguments, Py_ssize_t) {
  if (!PyIter_Check(arguments[1])) raise_type_error("an iterator", arguments[1]);
  return build(arguments[0], arguments[1]);
}

}  // namespace

bool define_trees(PyObject* module) {
  static PyMethodDef functions[] = {method<flatten, 1>("flatten"), method<unflatten, 2>("unflatten"), {}};
  PyType_Slot slots[] = {{}};
  PyType_Spec spec{"sporo._native.Composite", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  composite_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return composite_type && PyModule_AddType(module, composite_type) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace sporo::python
