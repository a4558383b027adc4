// The engine's Python classes and functions, which `connect` hands over as their modules are imported.
#pragma once

#include "bindings/python.h"

namespace sporo::python {

// An attribute of layers. That of the plain bottom layer never changes, so most ops need not look it up.
class LayerFact {
 public:
  static inline PyObject* eager = nullptr;

  explicit LayerFact(const char* text) : name_(text) {}

  Object of(PyObject* layer) const {
    if (layer != eager) return name_.of(layer);
    return held(of_eager_ ? of_eager_ : of_eager_ = name_.of(layer).release());
  }
  bool holds_for(PyObject* layer) const { return succeeded(PyObject_IsTrue(of(layer))); }

 private:
  Name name_;
  mutable PyObject* of_eager_ = nullptr;
};

struct Engine {
  PyObject *Value, *Box, *View, *Broadcast, *Quantized, *Slice, *Type, *state, *settings, *number_specs, *storage,
      *underived;
  PyObject *read_other, *plan_for, *brought, *through_views, *through_packing, *profiled, *explained;
  PyObject *Patched, *PerOperand, *vjp_of, *without_shared_memory;
  PyObject *recipe_of, *copy_into, *fitted, *adopt_view, *update_view;

  Field spec, buffer, outline, value, link, root, steps, source, axes, parent, is_bypassed, is_hooked;
  Field below, entries, tracked, room, is_paused;
  Field shape, nbytes, device, is_c_order, gpu, uses_gpus, runs;  // of a Spec, and of the settings
  Field run, outputs, kernel;                                     // of a Plan

  const LayerFact reader{"reader"}, has_tape{"has_tape"}, can_compile{"can_compile"}, view_start{"view_start"},
      is_bottom{"is_bottom"};
  const Name layer{"layer"}, read{"read"}, apply{"apply"}, tracks{"tracks"}, missed{"missed"}, public_class{"_public"},
      plans{"plans"}, shared{"shared"}, known{"known"}, remember{"remember"}, is_alias{"is_alias"}, ranges{"ranges"},
      start{"start"}, step{"step"};
};
inline Engine* engine;

inline Object new_value(PyObject* spec, PyObject* buffer) {
  Object value = blank(engine->Value);
  engine->spec.set(value, spec);
  engine->buffer.set(value, buffer);
  engine->outline.set(value, Py_None);
  return value;
}

inline Object new_tensor(PyObject* value, PyObject* link = Py_None) {
  Object tensor = blank(engine->public_class.of(engine->Box));
  engine->value.set(tensor, value);
  engine->link.set(tensor, link);
  return tensor;
}

inline bool is_box(PyObject* object) { return engine->link.is_in(object); }
inline bool is_stored(PyObject* buffer) {
  return succeeded(PySequence_Contains(engine->storage, reinterpret_cast<PyObject*>(Py_TYPE(buffer))));
}
inline bool is_shared(PyObject* buffer) {
  if (Py_IS_TYPE(buffer, buffer_type)) return reinterpret_cast<BufferObject*>(buffer)->is_shared();
  return is_stored(buffer) && engine->shared.holds_for(buffer);
}

Object read(PyObject* operand, PyObject* layer);
Object bind_operands(PyObject* primitive, PyObject* const* operands, Py_ssize_t count);
Object plan_of(PyObject* primitive, PyObject* specs);
void explain_error(PyObject* values);  // replaces the error that planning or a kernel has just raised

// What a gradient rule gets for a Value: a Python number as it is, and anything else as a tensor.
inline Object as_operand(PyObject* value) {
  Object buffer = engine->buffer.of(value);
  const bool is_number = look_up(engine->number_specs, reinterpret_cast<PyObject*>(Py_TYPE(buffer.get())));
  return is_number ? std::move(buffer) : new_tensor(value);
}

}  // namespace sporo::python
