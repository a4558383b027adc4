// Buffer, Kernel and Program as plain CPython types: they are called for every op, where pybind11 would cost too much.
#pragma once

#include <Python.h>
#include <unistd.h>

#include <memory>

#include "runtime/kernel.h"
#include "runtime/program.h"

namespace sporo::python {

struct BufferObject {
  PyObject ob_base;
  void* data;
  int64_t nbytes, exports;
  Py_buffer* borrowed;  // null when the memory is the allocator's
  BufferObject* room;   // or null. It owns the memory, of which this Buffer and others of other lengths show the start
  int64_t filled;       // of a room, no such Buffer is longer. Of such a Buffer, the length that it grew from

  bool overlaps_another() const { return room && Py_REFCNT(&room->ob_base) > 1; }
  bool is_shared() const { return borrowed || exports; }
};

extern PyTypeObject *buffer_type, *kernel_type, *program_type;

// These return null with a Python exception set when they fail.
PyTypeObject* make_buffer_type();
PyTypeObject* make_kernel_type();
PyTypeObject* make_program_type(newfunc constructor);
PyObject* new_buffer(int64_t nbytes);
PyObject* new_kernel(std::shared_ptr<const Kernel> kernel);
PyObject* new_program(std::unique_ptr<const Program> program);

bool define_dispatch(PyObject* module);
bool define_launches(PyObject* module);
bool define_tape(PyObject* module);
bool define_guards(PyObject* module);
bool define_trees(PyObject* module);
bool define_writes(PyObject* module);

const std::shared_ptr<const Kernel>& kernel_of(PyObject* object);

// Turns the C++ exception that is being handled into a Python one. Returns null.
PyObject* raise_current_exception();

// Frees an instance of one of our types.
inline void free_object(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_Free(self);
  Py_DECREF(type);
}

template <class Function>
void* as_slot(Function* function) {
  return reinterpret_cast<void*>(function);
}

class WithoutGil {
 public:
  explicit WithoutGil(bool release = true) : state_(release ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      if (state_) PyEval_RestoreThread(state_);
    } catch (...) {
      // Python is exiting, and ends this daemon thread by unwinding it. That would free objects without the GIL.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace sporo::python
