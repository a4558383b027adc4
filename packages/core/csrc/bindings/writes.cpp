// What every write to a tensor does. `_core/primitives/writes.py` has the writes to views.
#include <algorithm>
#include <cstring>

#include "bindings/engine.h"

namespace sporo::python {
namespace {

constexpr int kSmall = 1 << 15;  // bytes, which are copied in less time than a tape takes to allow a write in place

struct Names {
  const Name write{"write"}, update_in_place{"update_in_place"}, is_parameter{"_is_parameter"}, into{"into"},
      exports{"exports"};
};
const Names* names;

BufferObject& bytes_of(PyObject* buffer) { return *reinterpret_cast<BufferObject*>(buffer); }

bool owns_its_data(PyObject* tensor) {
  // Each count includes the reference that is taken here.
  const Object value = engine->value.of(tensor), buffer = engine->buffer.of(value);
  if (Py_IS_TYPE(buffer.get(), buffer_type) && bytes_of(buffer).overlaps_another()) return false;
  return Py_REFCNT(value.get()) == 2 && is_stored(buffer) &&
         Py_REFCNT(buffer.get()) - PyLong_AsSsize_t(names->exports.of(buffer)) == 2;
}

Object is_sole_owner(PyObject* const* arguments, Py_ssize_t) { return as_bool(owns_its_data(arguments[0])); }

Object write(PyObject* const* arguments, Py_ssize_t) {
  PyObject *tensor = arguments[0], *value = arguments[1];
  const Object old = engine->value.of(tensor), memory = engine->buffer.of(old), buffer = engine->buffer.of(value);
  if (is_shared(memory) && Py_REFCNT(old.get()) == 2 && is_stored(buffer)) {  // arrays over it must see the write
    call(engine->copy_into, {memory, buffer});
    engine->buffer.set(value, memory);
  }
  engine->value.set(tensor, value);
  engine->link.set(tensor, Py_None);
  return held(Py_None);
}

// The primitive takes the tensor's data to have the Spec `seen`.
Object overwrite_as(PyObject* const* arguments, PyObject* seen) try {
  PyObject *tensor = arguments[0], *primitive = arguments[1];
  if (engine->link.of(tensor) != Py_None || !owns_its_data(tensor)) return as_bool(false);
  const Object others(PySequence_Tuple(arguments[2])), old = engine->value.of(tensor);
  const Py_ssize_t count = PyTuple_GET_SIZE(others.get()) + 1;
  const auto value_at = [&](Py_ssize_t i) { return i % count ? items_of(others)[i - 1] : old.get(); };
  const bool uses_gpus = engine->uses_gpus.holds_for(engine->settings);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (i && is_shared(engine->buffer.of(value_at(i)))) return as_bool(false);  // through NumPy, it may overlap
    if (uses_gpus && call(engine->brought, {value_at(i)}) != value_at(i)) return as_bool(false);
  }
  const Object specs = tuple_of(count, [&](Py_ssize_t i) { return i ? engine->spec.of(value_at(i)) : held(seen); });
  const Object plan = plan_of(primitive, specs), kernel = engine->kernel.of(plan);
  if (kernel == Py_None || engine->outputs.of(plan) != items_of(specs)[0]) return as_bool(false);
  const auto is_number = [](PyObject* value) { return !is_stored(engine->buffer.of(value)); };
  const bool has_numbers = std::any_of(items_of(others), items_of(others) + count - 1, is_number);
  if (has_numbers && engine->run.of(plan) != kernel.get()) return as_bool(false);  // it checks that they fit
  const Object buffers = tuple_of(count + 1, [&](Py_ssize_t i) { return engine->buffer.of(value_at(i)); });
  if (engine->runs.of(engine->settings) == Py_None) {
    call(names->into.of(kernel), items_of(buffers), count + 1);
  } else {
    call(engine->profiled, {primitive, specs, plan, buffers, names->into.of(kernel)});
  }
  engine->value.set(tensor, new_value(engine->spec.of(old), items_of(buffers)[0]));
  return as_bool(true);
} catch (Raised) {
  explain_error(arguments[2]);
  throw;
}

Object overwrite(PyObject* const* arguments, Py_ssize_t) {
  const Object spec = engine->spec.of(engine->value.of(arguments[0]));  // a held Value would look like a second owner
  return overwrite_as(arguments, spec);
}

// Whether the tensor has its own Buffer on the CPU, and no tape, trace, vmap or profile needs to see a write to it.
bool is_unwatched(PyObject* tensor) {
  const Object layer = engine->layer.of(engine->state);
  return engine->is_bottom.holds_for(layer) && !engine->has_tape.holds_for(layer) &&
         engine->runs.of(engine->settings) == Py_None && !engine->uses_gpus.holds_for(engine->settings) &&
         engine->link.of(tensor) == Py_None &&
         Py_IS_TYPE(engine->buffer.of(engine->value.of(tensor)).get(), buffer_type);
}

Object try_update_as(PyObject* const* arguments, Py_ssize_t count) {
  if (count < 3) raise_type_error("a Spec and a primitive after the target", Py_None);
  if (!is_unwatched(arguments[0])) return as_bool(false);
  const Object layer = engine->layer.of(engine->state);
  const Object values = tuple_of(count - 3, [&](Py_ssize_t i) { return read(arguments[i + 3], layer); });
  PyObject* const parts[] = {arguments[0], arguments[2], values};
  return overwrite_as(parts, arguments[1]);
}

// Zero has no bit set in any dtype. A larger tensor is left to a kernel, which threads share.
Object try_clear(PyObject* const* arguments, Py_ssize_t) {
  PyObject* tensor = arguments[0];
  if (!is_unwatched(tensor) || !owns_its_data(tensor)) return as_bool(false);
  const Object old = engine->value.of(tensor), buffer = engine->buffer.of(old);
  if (bytes_of(buffer).nbytes > kSmall) return as_bool(false);
  std::memset(bytes_of(buffer).data, 0, bytes_of(buffer).nbytes);
  engine->value.set(tensor, new_value(engine->spec.of(old), buffer));
  return as_bool(true);
}

Object try_draw(PyObject* const* arguments, Py_ssize_t) {
  PyObject* tensor = arguments[0];
  const uint64_t draws = PyLong_AsUnsignedLongLongMask(arguments[1]);
  if (PyErr_Occurred()) throw Raised();
  if (!is_unwatched(tensor)) return held(Py_None);
  const Object old = engine->value.of(tensor), buffer = engine->buffer.of(old);
  uint64_t state[2];  // the seed, and the count of draws
  if (bytes_of(buffer).nbytes != sizeof state || is_shared(buffer)) return held(Py_None);
  std::memcpy(state, bytes_of(buffer).data, sizeof state);
  state[1] += draws;
  const Object later(new_buffer(sizeof state));
  std::memcpy(bytes_of(later).data, state, sizeof state);
  engine->value.set(tensor, new_value(engine->spec.of(old), later));
  return new_tensor(old);
}

Object adopt(PyObject* const* arguments, Py_ssize_t) {
  PyObject* target = arguments[0];
  const Object link = engine->link.of(target);
  if (is_exactly(link, engine->View)) return call(engine->adopt_view, arguments, 2);
  const bool fits =
      engine->spec.of(engine->value.of(arguments[1])).get() == engine->spec.of(engine->value.of(target)) &&
      !names->is_parameter.holds_for(reinterpret_cast<PyObject*>(Py_TYPE(target)));
  const Object fresh = fits ? held(arguments[1]) : call(engine->fitted, arguments, 2);
  const Object layer = engine->layer.of(engine->state);
  const bool link_writes = link != Py_None && names->write.is_on(link);  // a link may keep the data itself
  return names->write.call({link_writes ? link : layer, target, read(fresh, layer)});
}

bool update_in_place(PyObject* target, PyObject* primitive, PyObject* const* operands, Py_ssize_t count) {
  const Object layer = engine->layer.of(engine->state);
  if (engine->reader.of(layer) != Py_None) return false;  // a trace has no data, and its sizes may be open
  const bool is_view = is_exactly(engine->link.of(target), engine->View);
  if (is_view || engine->has_tape.holds_for(layer)) {
    if (PyLong_AsSsize_t(engine->nbytes.of(engine->spec.of(engine->value.of(target)))) <= kSmall) return false;
  }
  const Object values = tuple_of(count, [&](Py_ssize_t i) { return read(operands[i], layer); });
  if (is_view) return call(engine->update_view, {target, primitive, values}) == Py_True;
  return names->update_in_place.call({layer, target, primitive, values}) == Py_True;
}

Object try_update(PyObject* const* arguments, Py_ssize_t count) {
  if (count < 2) raise_type_error("a primitive after the target", Py_None);
  return as_bool(update_in_place(arguments[0], arguments[1], arguments + 2, count - 2));
}

Object update(PyObject* const* arguments, Py_ssize_t count) {
  if (try_update(arguments, count) == Py_True) return held(Py_None);
  const Object operands = tuple_of(count - 1, [&](Py_ssize_t i) { return held(arguments[i ? i + 1 : 0]); });
  const Object fresh = bind_operands(arguments[1], items_of(operands), count - 1);
  PyObject* const pair[] = {arguments[0], fresh};
  return adopt(pair, 2);
}

}  // namespace

bool define_writes(PyObject* module) {
  names = new Names();
  static PyMethodDef functions[] = {method<is_sole_owner, 1>("is_sole_owner"),
                                    method<write, 2>("write"),
                                    method<overwrite, 3>("overwrite"),
                                    method<adopt, 2>("adopt"),
                                    method<try_update, -1>("try_update"),
                                    method<try_update_as, -1>("try_update_as"),
                                    method<try_clear, 1>("try_clear"),
                                    method<try_draw, 2>("try_draw"),
                                    method<update, -1>("update"),
                                    {}};
  return PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace sporo::python
