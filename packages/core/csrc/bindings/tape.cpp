// What a tape does for every op: recording it, and passing a gradient back through it.
//
// These are the methods of Tape's base class. `_core/autodiff/tape.py` has the others, and everything that is rare.
#include <algorithm>

#include "bindings/engine.h"

namespace sporo::python {
namespace {

struct Names {
  const Name is_differentiable{"is_differentiable"}, scope{"scope"}, record{"record"}, vjp{"vjp"},
      vjp_where{"vjp_where"}, decompose{"decompose"}, add{"add"};
};
const Names* names;

int64_t as_integer(PyObject* object) {
  const int64_t integer = PyLong_AsLongLong(object);
  if (integer == -1 && PyErr_Occurred()) throw Raised();
  return integer;
}

bool is_tracked(PyObject* tape, PyObject* key) { return succeeded(PySet_Contains(engine->tracked.of(tape), key)); }

bool follows(PyObject* tape, PyObject* value) {
  if (engine->is_paused.of(tape) == Py_True) return false;
  const Object outline = engine->outline.of(value);
  return is_tracked(tape, value) || (outline != Py_None && is_tracked(tape, outline));
}

template <class Test>
bool any_of(PyObject* tuple, const Test& test) {
  return std::any_of(items_of(tuple), items_of(tuple) + PyTuple_GET_SIZE(tuple), test);
}

bool follows_any(PyObject* tape, PyObject* values) {
  return any_of(values, [&](PyObject* value) { return follows(tape, value); });
}

// While there is room, an entry simply holds its Values. A large result takes all the room, so that it can be freed.
void record(PyObject* tape, PyObject* primitive, PyObject* values, PyObject* out) {
  constexpr int64_t kLarge = 1 << 20;  // bytes
  if (PyTuple_CheckExact(out)) return void(names->record.call({tape, primitive, values, out}));
  const Object size = engine->nbytes.of(engine->spec.of(out));
  const int64_t nbytes = PyLong_CheckExact(size.get()) ? as_integer(size) : 0;  // reading an open size would pin it
  const int64_t room = nbytes > kLarge ? -1 : as_integer(engine->room.of(tape));
  engine->room.set(tape, Object(PyLong_FromLongLong(room < 0 ? room : room - nbytes)));
  if (room < 0) return void(names->record.call({tape, primitive, values, out}));
  const Object entry = tuple_of({primitive, values, out, names->scope.of(engine->state), Py_None});
  succeeded(PyList_Append(engine->entries.of(tape), entry));
  succeeded(PySet_Add(engine->tracked.of(tape), out));
}

Object apply(PyObject* tape, PyObject* const* arguments) {
  PyObject* primitive = arguments[0];
  const Object below = engine->below.of(tape);
  Object values(PySequence_Tuple(arguments[1]));
  if (!follows_any(tape, values) || !names->is_differentiable.holds_for(primitive)) {
    return engine->apply.call({below, primitive, values});
  }
  if (any_of(values, [](PyObject* value) { return is_shared(engine->buffer.of(value)); })) {
    values = call(engine->without_shared_memory, {tape, primitive, values});
  }
  Object out = engine->apply.call({below, primitive, values});
  record(tape, primitive, values, out);
  return out;
}

Object tracks(PyObject* tape, PyObject* const* arguments) {
  if (follows(tape, arguments[0])) return as_bool(true);
  const Object below = engine->below.of(tape);
  return engine->has_tape.holds_for(below) ? engine->tracks.call({below, arguments[0]}) : as_bool(false);
}

Object follows_some(PyObject* tape, PyObject* const* arguments) {
  return as_bool(follows_any(tape, Object(PySequence_Tuple(arguments[0]))));
}

// (grad, out, *operands), as `vjp` takes them.
Object rule_arguments(PyObject* grad, PyObject* out, PyObject* inputs, PyObject* kept) {
  return tuple_of(2 + PyTuple_GET_SIZE(inputs), [&](Py_ssize_t i) {
    if (i == 0) return held(grad);
    if (i == 1 && !PyTuple_CheckExact(out)) return new_tensor(out);
    if (i == 1) return tuple_of(PyTuple_GET_SIZE(out), [&](Py_ssize_t at) { return new_tensor(items_of(out)[at]); });
    PyObject* key = items_of(inputs)[i - 2];
    PyObject* whole = kept == Py_None ? nullptr : look_up(kept, key);
    return as_operand(whole ? whole : key);
  });
}

Object call_with(PyObject* function, PyObject* arguments) {
  return call(function, items_of(arguments), PyTuple_GET_SIZE(arguments));
}

Object rules_of(PyObject* tape, PyObject* primitive, PyObject* inputs, PyObject* given) {
  if (names->vjp.is_on(primitive)) return call_with(names->vjp.of(primitive), given);
  const Object operands(PyTuple_GetSlice(given, 2, PyTuple_GET_SIZE(given)));
  const Object wanted =
      tuple_of(PyTuple_GET_SIZE(inputs), [&](Py_ssize_t i) { return as_bool(is_tracked(tape, items_of(inputs)[i])); });
  if (names->vjp_where.is_on(primitive)) {
    return names->vjp_where.call({primitive, wanted, items_of(given)[0], items_of(given)[1], operands});
  }
  return call(engine->vjp_of, {names->decompose.of(primitive), items_of(given)[0], operands, wanted});
}

Object pass_back(PyObject* tape, PyObject* const* arguments) {
  PyObject *primitive = arguments[0], *out = arguments[2], *kept = arguments[3], *grad = arguments[4];
  PyObject* sums = arguments[5];
  const Object inputs(PySequence_Tuple(arguments[1]));
  const Object given = rule_arguments(grad, out, inputs, kept), rules = rules_of(tape, primitive, inputs, given);
  Object patch = held(Py_None);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs.get()); ++i) {
    PyObject* input = items_of(inputs)[i];
    Object part(PySequence_GetItem(rules, i));
    if (part == Py_None || !is_tracked(tape, input)) continue;
    if (is_exactly(part, engine->Patched)) {
      patch = tuple_of({input, part});
      continue;
    }
    if (!is_box(part)) part = is_exactly(rules, engine->PerOperand) ? call_with(part, given) : call(part, {});
    if (part != Py_None) names->add.call({sums, input, part});
  }
  return patch;
}

}  // namespace

bool define_tape(PyObject* module) {
  names = new Names();
  static PyMethodDef methods[] = {member<apply, 2>("apply"),
                                  member<tracks, 1>("tracks"),
                                  member<follows_some, 1>("_follows"),
                                  member<pass_back, 6>("_pass_back"),
                                  {}};
  PyType_Slot slots[] = {{Py_tp_methods, methods}, {}};
  PyType_Spec spec{"sporo._native.Recording", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  PyObject* recording = PyType_FromSpec(&spec);
  return recording && PyModule_AddObject(module, "Recording", recording) == 0;
}

}  // namespace sporo::python
