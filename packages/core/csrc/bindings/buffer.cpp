#include "bindings/objects.h"

#include <cstring>

namespace sporo::python {

PyTypeObject* buffer_type = nullptr;

namespace {

BufferObject& buffer_of(PyObject* self) { return *reinterpret_cast<BufferObject*>(self); }

PyObject* wrap(void* data, int64_t nbytes, Py_buffer* borrowed) {
  BufferObject* self = PyObject_New(BufferObject, buffer_type);
  if (!self) return nullptr;
  self->data = data;
  self->nbytes = nbytes;
  self->exports = 0;
  self->borrowed = borrowed;
  self->room = nullptr;
  self->filled = 0;
  return &self->ob_base;
}

void give_back(Py_buffer* view) {
  PyBuffer_Release(view);
  PyMem_Free(view);
}

void destroy(PyObject* self) {
  const BufferObject& buffer = buffer_of(self);
  if (buffer.borrowed) {
    give_back(buffer.borrowed);
  } else if (buffer.room) {
    if (buffer.room->filled == buffer.nbytes) buffer.room->filled = buffer.filled;
    Py_DECREF(buffer.room);
  } else {
    release(buffer.data, buffer.nbytes);
  }
  free_object(self);
}

PyObject* construct(PyTypeObject*, PyObject* arguments, PyObject* keywords) {
  if (PyTuple_GET_SIZE(arguments) != 1 || (keywords && PyDict_GET_SIZE(keywords))) {
    return PyErr_Format(PyExc_TypeError, "Buffer takes one positional argument, its size in bytes");
  }
  PyObject* size = PyTuple_GET_ITEM(arguments, 0);
  int overflow = 0;
  const int64_t nbytes = PyLong_AsLongLongAndOverflow(size, &overflow);
  if (overflow > 0) return PyErr_Format(PyExc_MemoryError, "cannot allocate %S bytes", size);
  if (nbytes >= 0) return new_buffer(nbytes);
  return PyErr_Occurred() ? nullptr : PyErr_Format(PyExc_ValueError, "a Buffer cannot have %S bytes", size);
}

PyObject* borrow(PyObject*, PyObject* owner) {
  Py_buffer* view = PyMem_New(Py_buffer, 1);
  if (!view) return PyErr_NoMemory();
  if (PyObject_GetBuffer(owner, view, PyBUF_WRITABLE | PyBUF_ANY_CONTIGUOUS) != 0) {
    PyMem_Free(view);
    return nullptr;
  }
  alignas(kAlignment) static char nothing;  // an empty object may have no address
  PyObject* self = wrap(view->len ? view->buf : &nothing, view->len, view);
  if (!self) give_back(view);
  return self;
}

PyObject* copy(PyObject* self, PyObject*) {
  const BufferObject& source = buffer_of(self);
  PyObject* result = new_buffer(source.nbytes);
  if (!result) return nullptr;
  const WithoutGil unlocked(source.nbytes > (1 << 18));
  std::memcpy(buffer_of(result).data, source.data, source.nbytes);
  return result;
}

PyObject* longer(PyObject* self, PyObject* size) {
  const BufferObject& start = buffer_of(self);
  const int64_t nbytes = PyLong_AsLongLong(size);
  if (nbytes < 0 || nbytes > kMaxSize) {
    return PyErr_Occurred() ? nullptr : PyErr_Format(PyExc_ValueError, "a Buffer cannot grow to %S bytes", size);
  }
  const bool fits = start.room && start.nbytes < nbytes && nbytes <= start.room->nbytes && !start.is_shared() &&
                    (start.room->filled == start.nbytes || !start.overlaps_another());
  PyObject* room = fits ? Py_NewRef(start.room) : new_buffer(nbytes + nbytes / 4);
  if (!room) return nullptr;
  PyObject* result = wrap(buffer_of(room).data, nbytes, nullptr);
  if (!result) return Py_DECREF(room), nullptr;
  buffer_of(result).room = &buffer_of(room), buffer_of(result).filled = fits ? start.nbytes : 0;
  buffer_of(room).filled = nbytes;
  return result;
}

int get_view(PyObject* self, Py_buffer* view, int flags) {
  BufferObject& buffer = buffer_of(self);
  if (PyBuffer_FillInfo(view, self, buffer.data, buffer.nbytes, /*readonly=*/0, flags) != 0) return -1;
  ++buffer.exports;
  return 0;
}

void release_view(PyObject* self, Py_buffer*) { --buffer_of(self).exports; }

PyObject* get_nbytes(PyObject* self, void*) { return PyLong_FromLongLong(buffer_of(self).nbytes); }
PyObject* get_exports(PyObject* self, void*) { return PyLong_FromLongLong(buffer_of(self).exports); }
PyObject* get_shared(PyObject* self, void*) { return PyBool_FromLong(buffer_of(self).is_shared()); }

}  // namespace

PyObject* new_buffer(int64_t nbytes) {
  void* data;
  try {
    data = allocate(nbytes);
  } catch (const std::exception&) {
    return raise_current_exception();
  }
  PyObject* self = wrap(data, nbytes, nullptr);
  if (!self) release(data, nbytes);
  return self;
}

PyTypeObject* make_buffer_type() {
  static PyMethodDef methods[] = {{"borrow", borrow, METH_O | METH_STATIC, nullptr},
                                  {"copy", copy, METH_NOARGS, nullptr},
                                  {"longer", longer, METH_O, nullptr},
                                  {}};
  static PyGetSetDef properties[] = {{"nbytes", get_nbytes, nullptr, nullptr, nullptr},
                                     {"exports", get_exports, nullptr, nullptr, nullptr},
                                     {"shared", get_shared, nullptr, nullptr, nullptr},
                                     {}};
  PyType_Slot slots[] = {{Py_tp_new, as_slot(construct)},
                         {Py_tp_dealloc, as_slot(destroy)},
                         {Py_tp_methods, methods},
                         {Py_tp_getset, properties},
                         {Py_bf_getbuffer, as_slot(get_view)},
                         {Py_bf_releasebuffer, as_slot(release_view)},
                         {}};
  PyType_Spec spec{"sporo._native.Buffer", sizeof(BufferObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
                   slots};
  return buffer_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

}  // namespace sporo::python
