// What every op does on its way to a kernel: reading operands, finding the plan, and wrapping the result.
//
// The classes are Python's, and so is everything that is rare. `_core/dispatch` and `_core/backend/eager.py` say what
// the objects mean, and hand over what is needed here through `connect`.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "bindings/engine.h"
#include "simd/dispatch.h"

namespace sporo::python {
namespace {

constexpr int kMaxLazySteps = 4;       // a longer chain of views is computed at once, so that no read recurses far
constexpr int kLargeView = 1 << 17;    // bytes, whose copy takes longer than asking Python for a way round it
constexpr int kLargeColumn = 1 << 13;  // the same for a slice with gaps
constexpr int kMaxNesting = 4, kMaxItems = 128;  // of the sequences in a signature, and of its tensors

// Applies the steps that follow `start`, to the Value that it ends in.
Object derived(PyObject* steps, PyObject* start, Object value, PyObject* layer) {
  const Object later(PyList_New(0));
  for (; steps != start; steps = items_of(steps)[1]) succeeded(PyList_Append(later, items_of(steps)[0]));
  for (Py_ssize_t i = PyList_GET_SIZE(later.get()); i--;) {
    value = engine->apply.call({layer, PyList_GET_ITEM(later.get(), i), tuple_of({value})});
  }
  return value;
}

bool continues(PyObject* steps, PyObject* earlier) {
  while (steps != earlier && steps != Py_None) steps = items_of(steps)[1];
  return steps == earlier;
}

Object read_view(PyObject* tensor, PyObject* link, PyObject* layer) {
  Object source = read(engine->root.of(link), layer), stored = engine->value.of(tensor);
  const Object last_source = engine->source.of(link);
  if (last_source != engine->underived && call(last_source, {}) == source.get()) {
    if (!engine->has_tape.holds_for(layer) || engine->missed.call({layer, source, stored}) == Py_False) return stored;
  }
  // The first read goes through the view that this one was taken from, whose hooks must see the gradient.
  const Object steps = engine->steps.of(link), parent = engine->parent.of(link);
  const Object parent_link = parent == Py_None ? held(Py_None) : engine->link.of(parent);
  const Object start = is_exactly(parent_link, engine->View) ? engine->steps.of(parent_link) : held(Py_None);
  const bool has_parent = start != Py_None && continues(steps, start);
  Object value =
      has_parent ? derived(steps, start, read(parent, layer), layer) : derived(steps, Py_None, held(source), layer);

  // A view from outside a trace or a vmap must not come to hold that layer's stand-in.
  const Object buffer = engine->buffer.of(value), source_buffer = engine->buffer.of(source);
  if (is_stored(buffer) || Py_TYPE(buffer.get()) == Py_TYPE(engine->buffer.of(stored).get())) {
    // NumPy can write to shared memory unseen, so a copy of it is good for one use.
    const bool may_go_stale = buffer.get() != source_buffer && is_shared(source_buffer);
    engine->value.set(tensor, value);
    engine->source.set(link, may_go_stale ? held(engine->underived) : Object(PyWeakref_NewRef(source, nullptr)));
    engine->parent.set(link, Py_None);
  }
  return value;
}

bool is_large_and_unread(PyObject* operand) {
  if (!is_box(operand)) return false;
  const Object link = engine->link.of(operand), value = engine->value.of(operand);
  if (!is_exactly(link, engine->View) && !is_exactly(link, engine->Broadcast)) return false;
  return engine->buffer.of(value) == Py_None &&
         PyLong_AsSsize_t(engine->nbytes.of(engine->spec.of(value))) > kLargeView;
}

bool is_quantized(PyObject* operand) {
  return is_box(operand) && is_exactly(engine->link.of(operand), engine->Quantized);
}

Object results_of(PyObject* primitive, PyObject* given) {
  Object values(PySequence_Tuple(given));
  const Py_ssize_t count = PyTuple_GET_SIZE(values.get());
  if (engine->uses_gpus.holds_for(engine->settings)) {
    values = tuple_of(count, [&](Py_ssize_t i) { return call(engine->brought, {items_of(values)[i]}); });
  }
  const Object specs = tuple_of(count, [&](Py_ssize_t i) { return engine->spec.of(items_of(values)[i]); });
  const Object buffers = tuple_of(count, [&](Py_ssize_t i) { return engine->buffer.of(items_of(values)[i]); });
  const Object plan = plan_of(primitive, specs);
  const Object result = engine->runs.of(engine->settings) == Py_None
                            ? call(engine->run.of(plan), items_of(buffers), count)
                            : call(engine->profiled, {primitive, specs, plan, buffers});
  const Object outputs = engine->outputs.of(plan);
  if (!PyTuple_CheckExact(outputs.get())) return new_value(outputs, result);
  return tuple_of(PyTuple_GET_SIZE(outputs.get()),
                  [&](Py_ssize_t i) { return new_value(items_of(outputs)[i], Object(PySequence_GetItem(result, i))); });
}

Object compute(PyObject* const* arguments, Py_ssize_t) try {
  return results_of(arguments[0], arguments[1]);
} catch (Raised) {
  explain_error(arguments[1]);
  throw;
}

// The link of a view that can wait for its first read, None for a tensor that is its own root, or else null.
Object lazy_link(PyObject* tensor) {
  Object link = engine->link.of(tensor);
  if (link == Py_None) return link;
  if (!is_exactly(link, engine->View) || engine->link.of(engine->root.of(link)) != Py_None) return {};
  const Object steps = engine->steps.of(link);
  PyObject* rest = steps;
  for (int i = 0; i < kMaxLazySteps && rest != Py_None; ++i) rest = items_of(rest)[1];
  return rest == Py_None ? std::move(link) : Object();
}

// A Slice of a tensor in C order as `rows` runs of `length` items, which start `stride` apart.
struct Runs {
  int64_t start = 0, length = 1, rows = 1, stride = 0;
};

// None if its gaps follow no such pattern.
std::optional<Runs> runs_of(PyObject* slice, PyObject* spec) {
  const Object ranges = engine->ranges.of(slice), shape = engine->shape.of(spec);
  Runs runs;
  int64_t stride = 1;
  for (Py_ssize_t axis = Py_SIZE(shape.get()), at = Py_SIZE(ranges.get()); axis--;) {
    PyObject* range = at ? items_of(ranges)[--at] : nullptr;
    const int64_t size = PyLong_AsSsize_t(items_of(shape)[axis]), count = range ? PyObject_Length(range) : size;
    const int64_t step = range && count > 1 ? PyLong_AsSsize_t(engine->step.of(range)) * stride : stride;
    if (step < 0) return {};
    if (runs.rows == 1 && step == runs.length) {
      runs.length *= count;
    } else if (runs.rows == 1) {
      runs.rows = count, runs.stride = step;
    } else if (count == 1 || step == runs.rows * runs.stride) {
      runs.rows *= count;
    } else {
      return {};
    }
    if (range && count < size) runs.start += PyLong_AsSsize_t(engine->start.of(range)) * stride;
    stride *= size;
  }
  return runs;
}

// The Runs of a view that is small enough to be copied at once. Any other has no rows.
Runs small_runs(PyObject* added, int64_t nbytes, PyObject* root_spec) {
  constexpr Runs kNone{0, 0, 0, 0};
  PyObject* const* steps = items_of(added);
  if (!nbytes || nbytes > kLargeView || !engine->is_c_order.holds_for(root_spec)) return kNone;
  if (Py_SIZE(added) == 2 && !engine->is_alias.holds_for(steps[1])) return kNone;
  const std::optional<Runs> runs = runs_of(steps[0], root_spec);
  return !runs || (runs->rows > 1 && nbytes > kLargeColumn) ? kNone : *runs;
}

// A small row or column is copied at once. That needs no plan, which a loop over them would make for each. A recipe has
// a bytearray as its `memo`, in which the Runs stay.
void copy_if_small(PyObject* view, PyObject* added, PyObject* root, PyObject* layer, PyObject* memo) {
  if (!Py_SIZE(added) || Py_SIZE(added) > 2 || !is_exactly(items_of(added)[0], engine->Slice)) return;
  const Object value = engine->value.of(view), source = engine->value.of(root), data = engine->buffer.of(source);
  if (!Py_IS_TYPE(data.get(), buffer_type) || is_shared(data)) return;
  const bool is_watched = !engine->is_bottom.holds_for(layer) || engine->has_tape.holds_for(layer) ||
                          engine->runs.of(engine->settings) != Py_None;
  if (is_watched || engine->uses_gpus.holds_for(engine->settings)) return;
  const int64_t nbytes = PyLong_AsSsize_t(engine->nbytes.of(engine->spec.of(value)));
  Runs runs;
  if (memo && PyByteArray_GET_SIZE(memo) == sizeof runs) {
    std::memcpy(&runs, PyByteArray_AS_STRING(memo), sizeof runs);
  } else {
    runs = small_runs(added, nbytes, engine->spec.of(source));
    if (memo)
      succeeded(PyByteArray_Resize(memo, sizeof runs)), std::memcpy(PyByteArray_AS_STRING(memo), &runs, sizeof runs);
  }
  const auto [start, length, rows, stride] = runs;
  if (!rows) return;
  const int64_t item_size = nbytes / (rows * length);
  const auto& whole = *reinterpret_cast<BufferObject*>(data.get());
  if ((start + (rows - 1) * stride + length) * item_size > whole.nbytes) return;
  const Object copy(new_buffer(nbytes));
  const char* in = static_cast<char*>(whole.data) + start * item_size;
  void* out = reinterpret_cast<BufferObject*>(copy.get())->data;
  if (rows == 1) {
    std::memcpy(out, in, nbytes);
  } else {
    simd::routines().move(length == 1 ? simd::Move{in, out, item_size, 1, rows, 0, stride, 0, 1, false}
                                      : simd::Move{in, out, item_size, rows, length, stride, 1, length, 1, false});
  }
  engine->buffer.set(value, copy);
  engine->source.set(engine->link.of(view), Object(PyWeakref_NewRef(source, nullptr)));
}

Object view_after(PyObject* added, PyObject* spec, PyObject* parent, PyObject* layer, PyObject* memo = nullptr) {
  const Object parent_link = engine->link.of(parent), link = blank(engine->View);
  const bool is_chained = parent_link != Py_None;
  Object steps = is_chained ? engine->steps.of(parent_link) : held(Py_None);
  PyObject* const* each = items_of(added);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(added); ++i) steps = tuple_of({each[i], steps});
  engine->root.set(link, is_chained ? engine->root.of(parent_link) : held(parent));
  engine->parent.set(link, is_chained ? parent : Py_None);
  engine->steps.set(link, steps);
  engine->source.set(link, engine->underived);
  engine->axes.set(link, Py_None);
  engine->is_bypassed.set(link, Py_False);
  engine->is_hooked.set(link, Py_False);
  Object view = new_tensor(new_value(spec, Py_None), link);
  if (!is_chained) copy_if_small(view, added, parent, layer, memo);
  return view;
}

// A list of objects that allocates nothing while it is short.
class Items {
 public:
  void add(PyObject* item) {
    if (count_ < kInline) {
      first_[count_] = held(item);
    } else {
      rest_.push_back(held(item));
    }
    ++count_;
  }
  Py_ssize_t size() const { return count_; }
  PyObject* operator[](Py_ssize_t at) const { return at < kInline ? first_[at] : rest_[at - kInline]; }
  Object as_tuple() const {
    return tuple_of(count_, [&](Py_ssize_t at) { return held((*this)[at]); });
  }

 private:
  static constexpr Py_ssize_t kInline = 16;
  Object first_[kInline];
  std::vector<Object> rest_;
  Py_ssize_t count_ = 0;
};

// Lists all that a call's result depends on, apart from the data of its tensors.
class Signature {
 public:
  Signature(PyObject* args, PyObject* kwargs, bool of_view) : of_view_(of_view) {
    if (of_view && engine->view_start.of(layer) != Py_None) return;
    if (!engine->can_compile.holds_for(layer) || PyObject_Length(args) > kMaxItems) return;
    if (const Object gpu = of_view ? held(Py_None) : engine->gpu.of(engine->settings); gpu != Py_None) note({gpu});
    if (!std::all_of(items_of(args), items_of(args) + Py_SIZE(args), [&](PyObject* item) { return add(item); })) return;
    if (kwargs != Py_None && !PyDict_Check(kwargs)) raise_type_error("a dict", kwargs);
    PyObject *name, *item;
    for (Py_ssize_t position = 0; kwargs != Py_None && PyDict_Next(kwargs, &position, &name, &item);) {
      if (!note({reinterpret_cast<PyObject*>(&PyDict_Type), name}) || !add(item)) return;
    }
    key = parts_.as_tuple();
  }

  const Object layer = engine->layer.of(engine->state);
  Object key;  // null if an argument cannot be described
  Items tensors;

 private:
  bool add(PyObject* item, int depth = 1) {
    PyObject* kind = reinterpret_cast<PyObject*>(Py_TYPE(item));
    if (item == Py_None || item == Py_Ellipsis || PyLong_CheckExact(item) || PyUnicode_CheckExact(item)) {
      return note({item});
    }
    if (PyBool_Check(item)) return note({kind, item});  // True equals 1, as 1.0 does
    if (PyFloat_CheckExact(item)) return note({kind, item, std::signbit(PyFloat_AS_DOUBLE(item)) ? Py_True : Py_False});
    if (is_box(item)) return add_tensor(item);
    if (PyObject_TypeCheck(item, reinterpret_cast<PyTypeObject*>(engine->Type))) return note({item});
    if (depth == kMaxNesting) return false;
    if (PySlice_Check(item)) {
      const auto* slice = reinterpret_cast<PySliceObject*>(item);
      return note({kind}) && add(slice->start, depth + 1) && add(slice->stop, depth + 1) && add(slice->step, depth + 1);
    }
    if (!is_sequence(item) || Py_SIZE(item) > kMaxItems) return false;
    note({kind, Object(PyLong_FromSsize_t(Py_SIZE(item)))});
    for (Py_ssize_t i = 0; i < Py_SIZE(item); ++i) {
      if (!add(held(PySequence_Fast_GET_ITEM(item, i)), depth + 1)) return false;
    }
    return true;
  }

  bool note(std::initializer_list<PyObject*> parts) {
    for (PyObject* part : parts) parts_.add(part);
    return true;
  }

  bool add_tensor(PyObject* tensor) {
    tensors.add(tensor);
    const Object spec = engine->spec.of(engine->value.of(tensor));
    if (engine->device.of(spec) != Py_None || tensors.size() > kMaxItems || is_quantized(tensor)) return false;
    note({spec});
    if (!of_view_) {
      if (!engine->has_tape.holds_for(layer)) return note({Py_False});
      return note({engine->tracks.call({layer, read(tensor, layer)})});
    }
    // Whether a reshape is a view depends on the strides that NumPy would have.
    const Object link = lazy_link(tensor);
    if (!link || (link != Py_None && engine->is_hooked.of(link) == Py_True)) return false;
    const Object root = engine->value.of(link == Py_None ? held(tensor) : engine->root.of(link));
    note({is_shared(engine->buffer.of(root)) ? Py_True : Py_False});
    return link == Py_None ? note({Py_None}) : note({engine->steps.of(link), engine->spec.of(root)});
  }

  bool of_view_;
  Items parts_;
};

Object recall(PyObject* const* arguments, Py_ssize_t) {
  const Signature signature(arguments[1], arguments[2], false);
  if (!signature.key) return tuple_of({Py_None, Py_None, Py_None});
  PyObject* found = look_up(arguments[0], signature.key);
  return tuple_of({found ? found : Py_None, signature.key, signature.tensors.as_tuple()});
}

// A recipe is (steps, Spec, whether the steps start at the parent's root, memo), or a list of recipes for a tuple of
// views.
Object views_from(PyObject* recipe, PyObject* parent, PyObject* layer) {
  if (PyList_CheckExact(recipe)) {
    return tuple_of(PyList_GET_SIZE(recipe),
                    [&](Py_ssize_t i) { return views_from(PyList_GET_ITEM(recipe, i), parent, layer); });
  }
  PyObject* const* parts = items_of(recipe);
  if (!PyByteArray_CheckExact(parts[3])) raise_type_error("a bytearray", parts[3]);
  if (parts[2] == Py_False) return view_after(parts[0], parts[1], parent, layer, parts[3]);
  const Object link = engine->link.of(parent);
  if (engine->has_tape.holds_for(layer)) engine->is_bypassed.set(link, Py_True);
  return view_after(parts[0], parts[1], engine->root.of(link), layer, parts[3]);
}

Object viewed(PyObject* const* arguments, Py_ssize_t) {
  PyObject *memory = arguments[0], *function = arguments[1], *args = arguments[2], *kwargs = arguments[3];
  const Signature signature(args, kwargs, true);
  const bool has_key = signature.key && signature.tensors.size() == 1;  // any other tensor may be an index
  PyObject* recipe = has_key ? look_up(engine->known.of(memory), signature.key) : nullptr;
  const bool is_new = !recipe, is_met_once = recipe == Py_False;  // a loop's integers never come again
  if (!is_new && !is_met_once && recipe != Py_None) {
    return views_from(held(recipe), signature.tensors[0], signature.layer);
  }
  Object result(running_python([&] { return PyObject_Call(function, args, kwargs == Py_None ? nullptr : kwargs); }));
  if (has_key && is_new) engine->remember.call({memory, signature.key, Py_False});
  if (is_met_once) {
    engine->remember.call({memory, signature.key, call(engine->recipe_of, {result, signature.tensors[0]})});
  }
  return result;
}

bool is_plain_slice(PyObject* entry) {
  const auto is_plain = [](PyObject* bound) { return bound == Py_None || PyLong_CheckExact(bound); };
  const auto* slice = reinterpret_cast<PySliceObject*>(entry);
  return PySlice_Check(entry) && is_plain(slice->start) && is_plain(slice->stop) && is_plain(slice->step);
}

// The Slice is not interned, since a long loop would push every other primitive out of that cache.
Object sliced(PyObject* const* arguments, Py_ssize_t) {
  PyObject *tensor = arguments[0], *index = arguments[1];
  const Object layer = engine->layer.of(engine->state), spec = engine->spec.of(engine->value.of(tensor));
  const Object shape = engine->shape.of(spec), entries = PyTuple_CheckExact(index) ? held(index) : tuple_of({index});
  const Py_ssize_t count = Py_SIZE(entries.get());
  if (engine->link.of(tensor) != Py_None || !engine->can_compile.holds_for(layer) ||
      engine->view_start.of(layer) != Py_None || count > PyObject_Length(shape)) {
    return held(Py_None);
  }
  const Object ranges(PyTuple_New(count)), key(PyTuple_New(count + 1));
  PyTuple_SET_ITEM(key.get(), 0, Py_NewRef(spec));
  const auto number = [](Py_ssize_t value) { return Object(PyLong_FromSsize_t(value)); };
  for (Py_ssize_t axis = 0; axis < count; ++axis) {
    PyObject* entry = items_of(entries)[axis];
    const bool is_integer = PyLong_CheckExact(entry);
    Py_ssize_t size = PyLong_AsSsize_t(items_of(shape)[axis]), start, stop, step = 1, length = 1;
    if (is_integer) {
      start = PyNumber_AsSsize_t(entry, nullptr);
      if (start < -size || start >= size) return held(Py_None);
      start += start < 0 ? size : 0, stop = start + 1;
    } else if (is_plain_slice(entry) && PySlice_Unpack(entry, &start, &stop, &step) == 0 && std::abs(step) <= size) {
      length = PySlice_AdjustIndices(size, &start, &stop, step);
    } else {
      return PyErr_Clear(), held(Py_None);
    }
    Object range = call(reinterpret_cast<PyObject*>(&PyRange_Type), {number(start), number(stop), number(step)});
    PyTuple_SET_ITEM(ranges.get(), axis, range.release());
    PyTuple_SET_ITEM(key.get(), axis + 1, (is_integer ? held(Py_None) : number(length)).release());
  }
  Object after = call(arguments[2], items_of(key), count + 1);
  if (after == Py_None) return after;
  const Object fields = tuple_of({Object(PySequence_Concat(ranges, items_of(after)[0]))});
  const Object slice(running_python([&] { return PyType_Type.tp_call(engine->Slice, fields, nullptr); }));
  return view_after(Object(PySequence_Concat(tuple_of({slice}), items_of(after)[1])), items_of(after)[2], tensor,
                    layer);
}

Object lazy_view(PyObject* const* arguments, Py_ssize_t) {
  return view_after(arguments[0], arguments[1], arguments[2], engine->layer.of(engine->state));
}
Object bind(PyObject* const* arguments, Py_ssize_t count) {
  return bind_operands(arguments[0], arguments + 1, count - 1);
}
Object read_operand(PyObject* const* arguments, Py_ssize_t) {
  return read(arguments[0], engine->layer.of(engine->state));
}
Object box(PyObject* const* arguments, Py_ssize_t) { return new_tensor(arguments[0]); }
Object operand_of(PyObject* const* arguments, Py_ssize_t) { return as_operand(arguments[0]); }
Object can_wait(PyObject* const* arguments, Py_ssize_t) { return held(lazy_link(arguments[0]) ? Py_True : Py_False); }

PyObject* call_primitive(PyObject* self, PyObject* operands, PyObject* keywords) try {
  if (keywords && PyDict_GET_SIZE(keywords)) return PyErr_Format(PyExc_TypeError, "a primitive takes no keywords");
  return bind_operands(self, items_of(operands), PyTuple_GET_SIZE(operands)).release();
} catch (Raised) {
  return nullptr;
}

PyObject* connect(PyObject*, PyObject*, PyObject* given) try {
  Engine& e = *engine;
  const auto take = [&](const char* name, PyObject*& target) {
    PyObject* found = given ? PyDict_GetItemString(given, name) : nullptr;
    if (found) target = Py_NewRef(found);
    return found != nullptr;
  };
  if (take("Value", e.Value))
    e.spec = {e.Value, "spec"}, e.buffer = {e.Value, "buffer"}, e.outline = {e.Value, "outline"};
  if (take("Box", e.Box)) e.value = {e.Box, "_value"}, e.link = {e.Box, "_link"};
  if (take("View", e.View)) {
    e.root = {e.View, "root"}, e.steps = {e.View, "steps"}, e.source = {e.View, "source"};
    e.axes = {e.View, "axes"}, e.parent = {e.View, "parent"};
    e.is_bypassed = {e.View, "is_bypassed"}, e.is_hooked = {e.View, "is_hooked"};
  }
  if (PyObject * tape; take("Tape", tape)) {
    e.below = {tape, "below"}, e.entries = {tape, "entries"}, e.tracked = {tape, "tracked"};
    e.room = {tape, "room"}, e.is_paused = {tape, "is_paused"};
  }
  if (PyObject * spec; take("Spec", spec)) {
    e.shape = {spec, "shape"}, e.nbytes = {spec, "nbytes"};
    e.device = {spec, "device"}, e.is_c_order = {spec, "is_c_order"};
  }
  if (take("settings", e.settings)) {
    PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(e.settings));
    e.gpu = {type, "gpu"}, e.uses_gpus = {type, "uses_gpus"}, e.runs = {type, "runs"};
  }
  if (PyObject * plan; take("Plan", plan))
    e.run = {plan, "run"}, e.outputs = {plan, "outputs"}, e.kernel = {plan, "kernel"};
  take("eager", LayerFact::eager);
  take("Patched", e.Patched), take("PerOperand", e.PerOperand), take("vjp_of", e.vjp_of);
  take("without_shared_memory", e.without_shared_memory);
  take("Type", e.Type), take("state", e.state), take("storage", e.storage);
  take("number_specs", e.number_specs), take("underived", e.underived), take("read_other", e.read_other);
  take("through_views", e.through_views), take("recipe_of", e.recipe_of), take("Slice", e.Slice);
  take("Broadcast", e.Broadcast), take("Quantized", e.Quantized), take("through_packing", e.through_packing);
  take("copy_into", e.copy_into), take("fitted", e.fitted), take("adopt_view", e.adopt_view),
      take("update_view", e.update_view);
  take("plan_for", e.plan_for), take("brought", e.brought), take("profiled", e.profiled),
      take("explained", e.explained);
  Py_RETURN_NONE;
} catch (Raised) {
  return nullptr;
}

}  // namespace

Object read(PyObject* operand, PyObject* layer) {
  if (!is_box(operand)) {
    PyObject* spec = look_up(engine->number_specs, reinterpret_cast<PyObject*>(Py_TYPE(operand)));
    return spec ? new_value(spec, operand) : call(engine->read_other, {operand});
  }
  const Object link = engine->link.of(operand);
  if (is_exactly(link, engine->View)) return read_view(operand, link, layer);
  if (link != Py_None) return engine->read.call({link, operand});
  const Object reader = engine->reader.of(layer);
  return reader == Py_None ? engine->value.of(operand) : engine->read.call({reader, operand});
}

Object bind_operands(PyObject* primitive, PyObject* const* operands, Py_ssize_t count) {
  const bool has_quantized = std::any_of(operands, operands + count, is_quantized);
  if (has_quantized || std::any_of(operands, operands + count, is_large_and_unread)) {
    const Object all = tuple_of(count + 1, [&](Py_ssize_t i) { return held(i ? operands[i - 1] : primitive); });
    Object result = call(has_quantized ? engine->through_packing : engine->through_views, items_of(all), count + 1);
    if (result != Py_None) return result;
  }
  const Object layer = engine->layer.of(engine->state);
  const Object values = tuple_of(count, [&](Py_ssize_t i) { return read(operands[i], layer); });
  const Object out = engine->apply.call({layer, primitive, values});
  if (!PyTuple_CheckExact(out.get())) return new_tensor(out);
  return tuple_of(PyTuple_GET_SIZE(out.get()), [&](Py_ssize_t i) { return new_tensor(items_of(out)[i]); });
}

Object plan_of(PyObject* primitive, PyObject* specs) {
  PyObject* known = look_up(engine->plans.of(primitive), specs);
  return known ? held(known) : call(engine->plan_for, {primitive, specs});
}

void explain_error(PyObject* values) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  const Object owned_type(type), owned_error(error);
  if (traceback) PyException_SetTraceback(error, Object(traceback));
  const Object explained = call(engine->explained, {error, values});
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(explained.get())), explained);
}

bool define_dispatch(PyObject* module) {
  engine = new Engine();
  static PyMethodDef functions[] = {
      method<bind, -1>("bind"),
      method<read_operand, 1>("read"),
      method<box, 1>("box"),
      method<operand_of, 1>("operand_of"),
      method<compute, 2>("compute"),
      method<can_wait, 1>("can_wait"),
      method<lazy_view, 3>("lazy_view"),
      method<sliced, 3>("sliced"),
      method<recall, 3>("recall"),
      method<viewed, 4>("viewed"),
      {"connect", reinterpret_cast<PyCFunction>(as_slot(connect)), METH_VARARGS | METH_KEYWORDS, nullptr},
      {}};
  PyType_Slot slots[] = {{Py_tp_call, as_slot(call_primitive)}, {}};
  PyType_Spec spec{"sporo._native.Bindable", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  PyObject* bindable = PyType_FromSpec(&spec);
  return bindable && PyModule_AddObject(module, "Bindable", bindable) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace sporo::python
