// Running a Kernel or a Program from Python.
#include "bindings/objects.h"

#include <structmember.h>

#include <cstring>

namespace sporo::python {

PyTypeObject *kernel_type = nullptr, *program_type = nullptr;

namespace {

struct KernelObject {
  PyObject ob_base;
  vectorcallfunc call;
  std::shared_ptr<const Kernel> kernel;
  bool tiny;  // over too soon for letting go of the GIL to pay
};

struct ProgramObject {
  PyObject ob_base;
  const Program* program;
};

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Decref>;

// The checked addresses of a call's operands, and a home for those that are Python numbers.
class Operands {
 public:
  explicit Operands(size_t count) : spill_(count > kInline ? count * (sizeof(void*) + sizeof(int64_t)) : 0) {
    if (!spill_.data()) return;
    numbers_ = reinterpret_cast<int64_t*>(spill_.data());
    addresses_ = reinterpret_cast<void**>(numbers_ + count);
  }

  void* const* addresses() const { return addresses_; }

  bool set(size_t position, PyObject* operand, const Slot& slot, bool written) {
    int64_t nbytes = sizeof(int64_t);
    void*& address = addresses_[position] = &numbers_[position];
    if (Py_IS_TYPE(operand, buffer_type)) {
      address = reinterpret_cast<BufferObject*>(operand)->data;
      nbytes = reinterpret_cast<BufferObject*>(operand)->nbytes;
    } else if (!written && PyLong_Check(operand)) {
      numbers_[position] = PyLong_AsLongLong(operand);
      if (numbers_[position] == -1 && PyErr_Occurred()) {
        return PyErr_Format(PyExc_OverflowError, "operand %zu is an integer that does not fit in int64", position);
      }
    } else if (!written && PyFloat_Check(operand)) {
      const double number = PyFloat_AS_DOUBLE(operand);
      std::memcpy(address, &number, sizeof number);
    } else {
      return PyErr_Format(PyExc_TypeError, "operand %zu must be a Buffer%s, not %s", position,
                          written ? ", since it is written" : " or a number", Py_TYPE(operand)->tp_name);
    }
    if (nbytes < slot.bytes) {
      return PyErr_Format(PyExc_ValueError, "operand %zu has %lld bytes, but %lld are needed", position,
                          static_cast<long long>(nbytes), static_cast<long long>(slot.bytes));
    }
    if (reinterpret_cast<uintptr_t>(address) & (slot.alignment - 1)) {
      return PyErr_Format(PyExc_ValueError, "operand %zu is not aligned to %d bytes", position,
                          static_cast<int>(slot.alignment));
    }
    return true;
  }

 private:
  static constexpr size_t kInline = 16;
  Scratch spill_;
  int64_t inline_numbers_[kInline], *numbers_ = inline_numbers_;
  void *inline_addresses_[kInline], **addresses_ = inline_addresses_;
};

KernelObject& kernel_object(PyObject* self) { return *reinterpret_cast<KernelObject*>(self); }

bool set_given(Operands& operands, const Kernel& kernel, PyObject* const* given, size_t count, size_t expected) {
  if (count != expected)
    return PyErr_Format(PyExc_TypeError, "the kernel takes %zu operands, not %zu", expected, count);
  for (size_t i = 0; i < count; ++i) {
    if (!operands.set(i, given[i], kernel.slots[i], i >= kernel.input_count)) return false;
  }
  return true;
}

void run(const KernelObject& self, const Operands& operands) {
  const int threads = self.tiny ? 1 : thread_count();
  const Scratch scratch(self.kernel->scratch_bytes(threads));
  const WithoutGil unlocked(!self.tiny);
  self.kernel->run(operands.addresses(), scratch.data(), threads);
}

PyObject* call_kernel(PyObject* self, PyObject* const* inputs, size_t count, PyObject* keywords) try {
  if (keywords && PyTuple_GET_SIZE(keywords)) return PyErr_Format(PyExc_TypeError, "a kernel takes no keywords");
  const Kernel& kernel = *kernel_of(self);
  Operands operands(kernel.slots.size());
  if (!set_given(operands, kernel, inputs, PyVectorcall_NARGS(count), kernel.input_count)) return nullptr;
  const size_t outputs = kernel.slots.size() - kernel.input_count;
  Reference result(outputs == 1 ? nullptr : PyTuple_New(outputs));
  if (outputs != 1 && !result) return nullptr;
  for (size_t i = kernel.input_count; i < kernel.slots.size(); ++i) {
    PyObject* output = new_buffer(kernel.slots[i].bytes);
    if (!output) return nullptr;
    if (outputs == 1) {
      result.reset(output);
    } else {
      PyTuple_SET_ITEM(result.get(), i - kernel.input_count, output);
    }
    operands.set(i, output, kernel.slots[i], true);
  }
  run(kernel_object(self), operands);
  return result.release();
} catch (const std::exception&) {
  return raise_current_exception();
}

PyObject* call_into(PyObject* self, PyObject* const* buffers, Py_ssize_t count) try {
  const Kernel& kernel = *kernel_of(self);
  Operands operands(kernel.slots.size());
  if (!set_given(operands, kernel, buffers, count, kernel.slots.size())) return nullptr;
  run(kernel_object(self), operands);
  Py_RETURN_NONE;
} catch (const std::exception&) {
  return raise_current_exception();
}

PyObject* get_can_fail(PyObject* self, void*) { return PyBool_FromLong(kernel_of(self)->can_fail); }

void destroy_kernel(PyObject* self) {
  std::destroy_at(&kernel_object(self).kernel);
  free_object(self);
}

void note_failed_step(int64_t step) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (const Reference number{PyLong_FromLongLong(step)}) PyObject_SetAttrString(error, "step", number.get());
  PyErr_Restore(type, error, traceback);
}

PyObject* run_program(PyObject* self, PyObject* list) {
  const Program& program = *reinterpret_cast<ProgramObject*>(self)->program;
  const std::vector<Program::Need>& needs = program.needs();
  if (!PyList_Check(list)) return PyErr_Format(PyExc_TypeError, "run takes a list, not %s", Py_TYPE(list)->tp_name);
  const Reference held(PyList_AsTuple(list));  // another thread could empty the list during the run
  if (!held) return nullptr;
  const size_t count = PyTuple_GET_SIZE(held.get());
  if (count < needs.size()) {
    return PyErr_Format(PyExc_ValueError, "the program needs %zu operands, not %zu", needs.size(), count);
  }
  int64_t step = -1;
  try {
    Operands operands(needs.size());
    for (size_t i = 0; i < needs.size(); ++i) {
      if (!operands.set(i, PyTuple_GET_ITEM(held.get(), i), needs[i].slot, needs[i].written)) return nullptr;
    }
    const WithoutGil unlocked;
    program.run(operands.addresses(), step);
  } catch (const std::exception&) {
    raise_current_exception();
    if (step >= 0) note_failed_step(step);
    return nullptr;
  }
  Py_RETURN_NONE;
}

PyObject* program_as_kernel(PyObject* self, PyObject* arguments) try {
  const Program& program = *reinterpret_cast<ProgramObject*>(self)->program;
  Py_ssize_t input_count;
  PyObject *constants, *sizes;
  if (!PyArg_ParseTuple(arguments, "nO!O!", &input_count, &PyList_Type, &constants, &PyList_Type, &sizes))
    return nullptr;
  require(input_count >= 0 && input_count <= 1 << 24, "Program: the count of inputs is negative or huge");
  const size_t count = PyList_GET_SIZE(constants);
  Operands operands(count);
  for (size_t i = 0; i < count; ++i) {
    const Slot slot = input_count + i < program.needs().size() ? program.needs()[input_count + i].slot : Slot{};
    if (!operands.set(i, PyList_GET_ITEM(constants, i), slot, false)) return nullptr;
  }
  Ints output_sizes;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(sizes); ++i) {
    output_sizes.push_back(PyLong_AsSsize_t(PyList_GET_ITEM(sizes, i)));
    if (PyErr_Occurred()) return nullptr;
  }
  const std::vector<const void*> addresses(operands.addresses(), operands.addresses() + count);
  return new_kernel(std::make_shared<const Kernel>(program.as_kernel(input_count, addresses, output_sizes)));
} catch (const std::exception&) {
  return raise_current_exception();
}

void destroy_program(PyObject* self) {
  delete reinterpret_cast<ProgramObject*>(self)->program;
  free_object(self);
}

}  // namespace

PyObject* raise_current_exception() {
  try {
    throw;
  } catch (const OutOfMemory& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const DivisionByZero& error) {
    PyErr_SetString(PyExc_ZeroDivisionError, error.what());
  } catch (const std::out_of_range& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

const std::shared_ptr<const Kernel>& kernel_of(PyObject* object) { return kernel_object(object).kernel; }

PyObject* new_kernel(std::shared_ptr<const Kernel> kernel) {
  constexpr double kTinyBytes = 32 << 10;
  KernelObject* self = PyObject_New(KernelObject, kernel_type);
  if (!self) return nullptr;
  double bytes = 0;
  for (const Slot& slot : kernel->slots) bytes += slot.bytes;
  self->tiny = bytes <= kTinyBytes && !kernel->is_unbounded;
  self->call = call_kernel;
  new (&self->kernel) std::shared_ptr<const Kernel>(std::move(kernel));
  return &self->ob_base;
}

PyObject* new_program(std::unique_ptr<const Program> program) {
  ProgramObject* self = PyObject_New(ProgramObject, program_type);
  if (!self) return nullptr;
  self->program = program.release();
  return &self->ob_base;
}

PyTypeObject* make_kernel_type() {
  static PyMethodDef methods[] = {{"into", reinterpret_cast<PyCFunction>(as_slot(call_into)), METH_FASTCALL, nullptr},
                                  {}};
  static PyGetSetDef properties[] = {{"can_fail", get_can_fail, nullptr, nullptr, nullptr}, {}};
  static PyMemberDef members[] = {{"__vectorcalloffset__", T_PYSSIZET, offsetof(KernelObject, call), READONLY, nullptr},
                                  {}};
  PyType_Slot slots[] = {{Py_tp_call, as_slot(PyVectorcall_Call)},
                         {Py_tp_dealloc, as_slot(destroy_kernel)},
                         {Py_tp_methods, methods},
                         {Py_tp_getset, properties},
                         {Py_tp_members, members},
                         {}};
  constexpr unsigned kFlags =
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION;
  PyType_Spec spec{"sporo._native.Kernel", sizeof(KernelObject), 0, kFlags, slots};
  return kernel_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

PyTypeObject* make_program_type(newfunc constructor) {
  static PyMethodDef methods[] = {
      {"run", run_program, METH_O, nullptr}, {"as_kernel", program_as_kernel, METH_VARARGS, nullptr}, {}};
  PyType_Slot slots[] = {
      {Py_tp_new, as_slot(constructor)}, {Py_tp_dealloc, as_slot(destroy_program)}, {Py_tp_methods, methods}, {}};
  PyType_Spec spec{"sporo._native.Program", sizeof(ProgramObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
                   slots};
  return program_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

}  // namespace sporo::python
