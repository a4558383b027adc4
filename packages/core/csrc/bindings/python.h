// Python objects from C++, at little more than the cost of the C API. A failure throws, with Python's error set.
#pragma once

#include "bindings/objects.h"

#include <structmember.h>

#include <initializer_list>
#include <utility>

namespace sporo::python {

struct Raised {};

// Python ends a daemon thread at exit by unwinding it, which would free objects without the GIL. It waits instead.
template <class Function>
auto running_python(const Function& function) {
  try {
    return function();
  } catch (...) {
    for (;;) pause();
  }
}

// Owns one reference.
class Object {
 public:
  Object() = default;
  explicit Object(PyObject* fresh) : object_(fresh) {
    if (!fresh) throw Raised();
  }
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  [[gnu::always_inline]] ~Object() {
    if (!object_) return;
    if (Py_REFCNT(object_) == 1) {
      destroy(object_);
    } else {
      Py_DECREF(object_);
    }
  }

  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  [[gnu::noinline]] static void destroy(PyObject* object) {
    running_python([&] { Py_DECREF(object); });
  }

  PyObject* object_ = nullptr;
};

inline Object held(PyObject* borrowed) { return Object(Py_XNewRef(borrowed)); }

inline Object as_bool(bool truth) { return held(truth ? Py_True : Py_False); }

[[noreturn]] inline void raise_type_error(const char* wanted, PyObject* given) {
  PyErr_Format(PyExc_TypeError, "expected %s, not %s", wanted, Py_TYPE(given)->tp_name);
  throw Raised();
}

inline int succeeded(int status) {
  if (status < 0) throw Raised();
  return status;
}

inline Object call(PyObject* function, PyObject* const* arguments, size_t count) {
  return Object(running_python([&] { return PyObject_Vectorcall(function, arguments, count, nullptr); }));
}

inline Object call(PyObject* function, std::initializer_list<PyObject*> arguments) {
  return call(function, arguments.begin(), arguments.size());
}

// The name of an attribute or a method.
class Name {
 public:
  explicit Name(const char* text) : name_(PyUnicode_InternFromString(text)) {}

  Object of(PyObject* owner) const { return Object(PyObject_GetAttr(owner, name_)); }
  bool is_on(PyObject* owner) const { return PyObject_HasAttr(owner, name_); }
  bool holds_for(PyObject* owner) const { return succeeded(PyObject_IsTrue(of(owner))); }
  Object call(std::initializer_list<PyObject*> owner_and_arguments) const {
    const auto* first = owner_and_arguments.begin();
    return Object(
        running_python([&] { return PyObject_VectorcallMethod(name_, first, owner_and_arguments.size(), {}); }));
  }

 private:
  PyObject* name_;
};

inline bool is_exactly(PyObject* object, PyObject* type) {
  return reinterpret_cast<PyObject*>(Py_TYPE(object)) == type;
}

// One of the __slots__ of a Python class, reached by its offset.
class Field {
 public:
  Field() = default;
  Field(PyObject* owner, const char* name) : owner_(reinterpret_cast<PyTypeObject*>(owner)) {
    const Object descriptor(PyObject_GetAttrString(owner, name));
    if (!PyType_Check(owner) || !Py_IS_TYPE(descriptor.get(), &PyMemberDescr_Type))
      raise_type_error("a slot", descriptor);
    offset_ = reinterpret_cast<PyMemberDescrObject*>(descriptor.get())->d_member->offset;
  }

  // Whether the object is of the class, or of a subclass. Most are of the same one as the last.
  bool is_in(PyObject* object) const {
    if (is_exactly(object, last_type_)) return true;
    if (!PyObject_TypeCheck(object, owner_)) return false;
    Py_XDECREF(std::exchange(last_type_, Py_NewRef(reinterpret_cast<PyObject*>(Py_TYPE(object)))));
    return true;
  }
  Object of(PyObject* object) const {
    if (!place(object)) raise_type_error("an object with all its fields", object);
    return held(place(object));
  }
  bool holds_for(PyObject* object) const { return succeeded(PyObject_IsTrue(of(object))); }
  void set(PyObject* object, PyObject* value) const {
    if (PyObject* old = std::exchange(place(object), Py_NewRef(value))) Object{old};
  }

 private:
  PyObject*& place(PyObject* object) const {
    if (!is_in(object)) raise_type_error(owner_->tp_name, object);
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset_);
  }

  PyTypeObject* owner_ = nullptr;
  Py_ssize_t offset_ = 0;
  mutable PyObject* last_type_ = nullptr;
};

inline Object blank(PyObject* type) {
  return Object(reinterpret_cast<PyTypeObject*>(type)->tp_alloc(reinterpret_cast<PyTypeObject*>(type), 0));
}

template <class Item>
Object tuple_of(Py_ssize_t count, const Item& item) {
  Object tuple(PyTuple_New(count));
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.get(), i, item(i).release());
  return tuple;
}

inline Object tuple_of(std::initializer_list<PyObject*> items) {
  return tuple_of(items.size(), [&](Py_ssize_t i) { return held(items.begin()[i]); });
}

inline PyObject* const* items_of(PyObject* tuple) {
  if (!PyTuple_Check(tuple)) raise_type_error("a tuple", tuple);
  return reinterpret_cast<PyTupleObject*>(tuple)->ob_item;
}

// A tuple, a list or a named tuple.
inline bool is_sequence(PyObject* object) {
  return PyTuple_CheckExact(object) || PyList_CheckExact(object) ||
         (PyTuple_Check(object) && PyObject_HasAttrString(reinterpret_cast<PyObject*>(Py_TYPE(object)), "_fields"));
}

// Borrowed, or null where the key is missing.
inline PyObject* look_up(PyObject* dict, PyObject* key) {
  PyObject* found = PyDict_GetItemWithError(dict, key);
  if (!found && PyErr_Occurred()) throw Raised();
  return found;
}

// Makes a function of so many positional arguments, or of at least one if that is -1, callable from Python.
template <Object (*function)(PyObject* const*, Py_ssize_t), Py_ssize_t arity>
PyObject* exposed(PyObject*, PyObject* const* arguments, Py_ssize_t count) try {
  if (arity < 0 ? count < 1 : count != arity) return PyErr_Format(PyExc_TypeError, "wrong count of arguments");
  return function(arguments, count).release();
} catch (Raised) {
  return nullptr;
}

template <Object (*function)(PyObject* const*, Py_ssize_t), Py_ssize_t arity>
PyMethodDef method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(as_slot(exposed<function, arity>)), METH_FASTCALL, nullptr};
}

// The same for a method, whose function takes the object apart from its other arguments.
template <Object (*function)(PyObject*, PyObject* const*), Py_ssize_t arity>
PyObject* exposed_on(PyObject* self, PyObject* const* arguments, Py_ssize_t count) try {
  if (count != arity) return PyErr_Format(PyExc_TypeError, "wrong count of arguments");
  return function(self, arguments).release();
} catch (Raised) {
  return nullptr;
}

template <Object (*function)(PyObject*, PyObject* const*), Py_ssize_t arity>
PyMethodDef member(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(as_slot(exposed_on<function, arity>)), METH_FASTCALL, nullptr};
}

}  // namespace sporo::python
