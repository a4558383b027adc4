// From a loop's instructions to a TileProgram: choose operations, fuse neighbours, and share out the scratch memory.
#include <cstring>
#include <map>
#include <optional>
#include <utility>

#include "kernels/elementwise/tile_program.h"
#include "simd/dispatch.h"

namespace sporo::elementwise {
namespace {

using simd::Operation;

struct Value {
  DType type;
  bool scalar = false;
  Operation operation = nullptr;  // none for an input
  std::string name;               // none for a conversion
  std::vector<int> arguments;
  double cycles = 0;
  bool can_fail = false;
  bool is_truth = false;    // 0 or 1
  bool is_complex = false;  // each item is two of the type
  const simd::NamedOperation* form = nullptr;
  int uses = 0;

  int item_size() const { return info(type).item_size << is_complex; }
  bool is_conversion() const { return operation && name.empty(); }
};

bool is_among(const std::string& name, std::initializer_list<const char*> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool compares(const std::string& name) { return is_among(name, {"as_bool", "eq", "ne", "lt", "le"}); }

// Loops are written in int64, but narrower types give the same results with more items in a vector. The result of one
// of these operations fits any type that holds its arguments.
bool stays_in_range(const std::string& name) {
  return compares(name) ||
         is_among(name, {"maximum", "minimum", "at_least", "at_most", "relu", "relu6", "sign", "shift_right"});
}

// The low bits of their results depend only on the low bits of their arguments.
bool is_modular(const std::string& name) {
  return is_among(name, {"add", "sub", "mul", "neg", "bit_and", "bit_or", "bit_xor", "where"});
}

// These need their arguments whole, and then get the low bits right.
bool wraps(const std::string& name) { return is_among(name, {"abs", "shift_left", "pow"}); }

bool is_integer(DType type) { return info(type).computed_as == DType::int64 && type != DType::boolean; }
bool is_half(DType type) { return type == DType::float16 || type == DType::bfloat16; }
bool fits_int32(DType type) { return info(type).item_size < 4 || type == DType::int32; }

bool are_equal(const simd::Step& step, void* const* values, int64_t) {
  return std::memcmp(values[step.arguments[0]], values[step.arguments[1]], sizeof(int64_t)) == 0;
}

// For a complex dtype, the type of its parts.
std::pair<DType, bool> parse_parts(const std::string& dtype) {
  if (dtype == "complex64" || dtype == "complex128")
    return {dtype == "complex64" ? DType::float32 : DType::float64, true};
  return {parse_dtype(dtype), false};
}

// "copy" or "fill", for any items of this size.
const simd::NamedOperation* move_operation(const char* name, int item_size) {
  const DType type = item_size == 1   ? DType::int8
                     : item_size == 2 ? DType::int16
                     : item_size == 4 ? DType::int32
                                      : DType::int64;
  return find_operation(simd::routines().arithmetic, name, type);
}

bool is_only_loaded_as(const std::vector<Instruction>& code, int64_t input, const char* type) {
  return std::all_of(code.begin(), code.end(), [&](const Instruction& instruction) {
    const auto& [name, kind, numbers] = instruction;
    return name != "load" || numbers != Ints{input} || kind == type;
  });
}

// Whether each item of an input stands for a long row of a large loop.
bool is_long_column(const Input& input, int64_t count) {
  constexpr int64_t kLarge = 1 << 14, kLong = 16;
  return count >= kLarge && input.kind != Input::Kind::scalar && !input.preparation && input.axes.back().source == 0 &&
         input.span * kLong <= count;
}

// A small Bool input is converted before the loop, which would else have to spread it first.
void widen_mask(Input& input) {
  const Loop conversion{{input.span}, {{0, "bool", {1}}}, {{"load", "float32", {0}}}, {{1, "float32", 0}}};
  input.preparation = plan_elementwise(1, {conversion});
  set_item_size(input, sizeof(float));
}

struct Match {
  std::vector<int> arguments, absorbed;
};

class Compiler {
 public:
  Compiler(const Loop& loop, int64_t input_count, Kernel& kernel, bool may_assume) : may_assume_(may_assume) {
    std::vector<Slot>& slots = kernel.slots;
    const auto& [shape, inputs, code, outputs] = loop;
    program_.count = product(shape);
    for (const auto& [buffer, dtype, strides] : inputs) {
      if (buffer < 0 || buffer >= input_count)
        refuse("elementwise: buffer " + std::to_string(buffer) + " is not an input");
      auto [type, is_complex] = parse_parts(dtype);
      Input input = describe_input(static_cast<int>(buffer), item_size_of(dtype), shape, strides);
      slots[buffer].include(slot_of(input.item_size, {span_of(shape, strides)}));
      const bool is_mask = type == DType::boolean && is_long_column(input, program_.count) &&
                           is_only_loaded_as(code, program_.inputs.size(), "float32");
      if (is_mask) widen_mask(input), type = DType::float32;
      if (input.preparation)
        input.prepared_at = Part<char>(kernel.shared_scratch, {input.span, input.item_size}).offset;
      input.value = static_cast<int>(values_.size());
      values_.push_back({type, input.kind == Input::Kind::scalar, nullptr, {}, {}});
      values_.back().is_complex = is_complex, values_.back().is_truth = is_mask;
      program_.inputs.push_back(std::move(input));
    }
    for (const Instruction& instruction : code) registers_.push_back(translate(instruction));
    for (const auto& [buffer, dtype, number] : outputs) {
      if (buffer < input_count || buffer >= static_cast<int64_t>(slots.size())) {
        refuse("elementwise: buffer " + std::to_string(buffer) + " is not an output; outputs follow the inputs");
      }
      const auto [type, is_complex] = parse_parts(dtype);
      const int value = is_complex ? stored_pair(number, type) : stored(read(number), type);
      slots[buffer] = slot_of(values_[value].item_size(), shape);
      program_.outputs.push_back({static_cast<int>(buffer), value, values_[value].item_size(), 0});
    }
  }

  bool has_assumed() const { return has_assumed_; }

  TileProgram finish() {
    count_uses();
    for (auto value = values_.rbegin(); value != values_.rend(); ++value) fuse(*value);
    for (Input& input : std::exchange(program_.inputs, {})) {
      if (values_[input.value].uses == 0) continue;
      if (input.kind == Input::Kind::scalar) {
        program_.scalars.push_back({input.buffer, input.value, input.item_size});
      } else {
        program_.inputs.push_back(std::move(input));
      }
    }
    const std::vector<int> last_read = emit_steps();
    routines_.join_steps(program_.body.data(), program_.body.size());
    std::vector<const simd::NamedOperation*> forms;
    for (const simd::Step& step : program_.body) forms.push_back(values_[step.result].form);
    plan_rows(program_, forms);
    for (const Input& input : program_.inputs) {
      program_.cycles_each += input.kind == Input::Kind::strided && !input.is_by_rows ? 1 : 0.1;
    }
    choose_tile(last_read);
    assign_homes(last_read);
    share_out_fetching();
    return std::move(program_);
  }

 private:
  int read(int64_t number, bool is_complex = false) const {
    if (number < 0 || number >= static_cast<int64_t>(registers_.size())) {
      refuse("elementwise: register " + std::to_string(number) + " is not defined yet");
    }
    require(values_[registers_[number]].is_complex == is_complex,
            "elementwise: a pair is for a complex output, and only that");
    return registers_[number];
  }

  int add(DType type, Operation operation, std::vector<int> arguments, double cycles) {
    const bool scalar = std::all_of(arguments.begin(), arguments.end(), [&](int each) { return values_[each].scalar; });
    values_.push_back({type, scalar, operation, {}, std::move(arguments), cycles});
    return static_cast<int>(values_.size()) - 1;
  }

  // No value if the operation does not exist for this type.
  std::optional<int> apply(const std::string& name, DType type, const std::vector<int>& arguments) {
    const auto [found, cycles] = look_up(name, type);
    if (!found) return std::nullopt;
    if (found->arity != static_cast<int>(arguments.size())) {
      refuse("elementwise: " + name + " of " + info(type).name + " has the wrong number of arguments");
    }
    const int number = add(type, found->operation, arguments, cycles);
    const auto is_truth = [&](int each) { return values_[each].is_truth; };
    Value& value = values_[number];
    value.name = name, value.form = found;
    value.can_fail = type == DType::int64 && is_among(name, {"floor_divide", "remainder", "fmod"});
    value.is_truth = compares(name) || (is_among(name, {"maximum", "minimum", "mul"}) &&
                                        std::all_of(arguments.begin(), arguments.end(), is_truth));
    program_.can_fail |= value.can_fail;
    return number;
  }

  // With the cycles that it takes for an item.
  std::pair<const simd::NamedOperation*, double> look_up(const std::string& name, DType type) const {
    const std::pair<const simd::NamedOperation*, double> lists[] = {
        {routines_.arithmetic, 0.0625}, {routines_.functions, 0.5}, {routines_.activations, 0.75}};
    for (const auto& [list, cycles] : lists) {
      if (const auto* found = find_operation(list, name, type)) return {found, cycles * info(type).item_size};
    }
    return {};
  }

  int convert(int number, DType to) {
    if (values_[number].type == to) return number;
    if (const auto known = converted_.find({number, to}); known != converted_.end()) return known->second;
    const int result = new_conversion(number, to);
    return converted_[{number, to}] = result;
  }

  int new_conversion(int number, DType to) {
    const Value value = values_[number];
    const DType from = value.type;
    const int source = unwidened(number);
    if (values_[source].type == to) return source;
    if (source != number && routines_.conversion(values_[source].type, to)) return convert(source, to);
    if (value.is_truth && info(from).item_size == 1 && info(to).item_size == 1) return number;
    if (value.is_truth && is_integer(to) && info(from).computed_as != DType::int64) {
      return convert(convert(number, DType::boolean), to);
    }
    // Any conversion to an integer is defined as one to int64, which then wraps.
    if (value.is_conversion() && from == DType::int64 && is_integer(to)) return convert(value.arguments[0], to);
    if (const std::optional<int> narrow = computed_in(value, to)) return convert(*narrow, to);
    const Operation operation = routines_.conversion(from, to);
    if (!operation)
      return convert(convert(number, is_integer(to) && !is_half(from) ? DType::int32 : DType::float32), to);
    const int result = add(to, operation, {number}, 0.3);
    values_[result].is_truth = value.is_truth || from == DType::boolean || to == DType::boolean;
    return result;
  }

  // What a value was converted from, if that kept it exactly; or else the value itself.
  int unwidened(int number) const {
    const Value& value = values_[number];
    if (!value.is_conversion()) return number;
    const DType from = values_[value.arguments[0]].type;
    return from == DType::boolean || info(from).computed_as == value.type ? value.arguments[0] : number;
  }

  bool is_assumed(int number, DType wide) const {
    return may_assume_ && values_[number].scalar && values_[unwidened(number)].type == wide;
  }

  // The narrowest type that has this operation and holds all its int64 arguments, but for scalars.
  DType narrowest_for(const std::string& name, const std::vector<int>& arguments) const {
    std::optional<DType> common;
    for (int argument : arguments) {
      if (is_assumed(argument, DType::int64)) continue;
      const DType type = values_[unwidened(argument)].type;
      if (!fits_int32(type)) return DType::int64;
      common = !common || common == DType::boolean || common == type ? type
               : type == DType::boolean                              ? *common
                                                                     : DType::int32;
    }
    if (common == DType::boolean) common = DType::uint8;
    return !common ? DType::int64 : look_up(name, *common).first ? *common : DType::int32;
  }

  // The arguments in a type that holds the arrays among them. The prologue checks that the scalars fit it.
  std::vector<int> narrowed(std::vector<int> arguments, DType type) {
    for (int& argument : arguments) {
      const int wide = std::exchange(argument, convert(argument, type));
      if (!is_assumed(wide, info(type).computed_as)) continue;
      const int check = add(DType::int64, are_equal, {wide, convert(argument, info(type).computed_as)}, 0);
      values_[check].can_fail = has_assumed_ = true;
    }
    return arguments;
  }

  // A value that is about to be narrowed, computed in a narrow type from the start, if that gives the same result.
  std::optional<int> computed_in(Value value, DType to) {
    if (is_half(to) && is_among(value.name, {"neg", "abs", "copysign"}) && value.type == DType::float32) {
      for (int& argument : value.arguments) {
        if (values_[argument = unwidened(argument)].type != to) return std::nullopt;
      }
      return apply(value.name, to, value.arguments);
    }
    if (to == DType::bfloat16 && value.type == DType::float32 && !value.scalar &&
        is_among(value.name, {"add", "sub", "mul", "div"})) {
      const auto fits = [&](int each) { return values_[unwidened(each)].type == to || is_assumed(each, value.type); };
      if (!std::all_of(value.arguments.begin(), value.arguments.end(), fits)) return std::nullopt;
      return apply(value.name, to, narrowed(value.arguments, to));
    }
    if (value.type != DType::int64 || !is_integer(to) || value.scalar) return std::nullopt;
    if (is_modular(value.name)) {
      const DType type = look_up(value.name, to).first ? to : DType::int32;
      int& first = value.arguments[0];
      if (value.name == "where" && !values_[first].is_truth) first = convert(first, DType::boolean);
      for (int& argument : value.arguments) argument = convert(argument, type);
      return apply(value.name, type, value.arguments);
    }
    if (!wraps(value.name)) return std::nullopt;
    const DType type = narrowest_for(value.name, value.arguments);
    if (type == DType::int64 || info(type).item_size < info(to).item_size) return std::nullopt;
    return apply(value.name, type, narrowed(value.arguments, type));
  }

  int translate(const Instruction& instruction) {
    const auto& [name, type_name, numbers] = instruction;
    const DType type = parse_dtype(type_name);
    const auto check = [&, &name = name, &type_name = type_name](bool condition, const char* problem) {
      if (!condition) refuse("elementwise: " + name + " of " + type_name + " " + problem);
    };
    check(info(type).computed_as == type, "must use float32, float64 or int64");
    if (name == "load" || name == "load_imag") {
      check(numbers.size() == 1 && numbers[0] >= 0 && numbers[0] < static_cast<int64_t>(program_.inputs.size()),
            "needs the position of one input");
      const int input = program_.inputs[numbers[0]].value;
      check(name == "load" || values_[input].is_complex, "needs a complex input");
      if (!values_[input].is_complex) return convert(input, type);
      return convert(*apply(name == "load" ? "real part" : "imaginary part", values_[input].type, {input}), type);
    }
    std::vector<int> arguments;
    for (int64_t number : numbers) arguments.push_back(read(number));
    if (name == "convert") {
      check(arguments.size() == 1, "has the wrong number of arguments");
      return convert(arguments[0], type);
    }
    for (int argument : arguments) check(values_[argument].type == type, "has an argument of another type");
    check(name.find(' ') == name.npos && name != "fill", "is not an instruction");
    if (name == "pair") {
      check(type != DType::int64, "must use a floating type");
      const int pair = *apply("both parts", type, arguments);
      values_[pair].is_complex = true, values_[pair].scalar = false;
      return pair;
    }
    if (name.rfind("as_", 0) == 0 && name != "as_bool") {
      const DType narrow = parse_dtype(name.substr(3));
      check(arguments.size() == 1 && info(narrow).computed_as == type, "is not an operation of one argument");
      return convert(convert(arguments[0], narrow), type);
    }
    if (type == DType::int64 && stays_in_range(name)) {
      const DType narrow = narrowest_for(name, arguments);
      if (narrow != type) return convert(*apply(name, narrow, narrowed(arguments, narrow)), type);
    }
    if (const std::optional<int> result = apply(name, type, arguments)) return *result;
    refuse("elementwise: there is no operation '" + name + "' for " + type_name);
  }

  // Each output gets a step of the body to itself, so that the step can write straight to it.
  int stored(int value, DType type) {
    if (type != DType::boolean && info(type).computed_as != values_[value].type) {
      refuse(std::string("elementwise: cannot store a ") + info(values_[value].type).name + " register as " +
             info(type).name);
    }
    value = convert(value, type);
    if (values_[value].operation && !values_[value].scalar && !output_of(value)) return value;
    const simd::NamedOperation* move = move_operation(values_[value].scalar ? "fill" : "copy", info(type).item_size);
    value = add(type, move->operation, {value}, 0.25);
    values_[value].scalar = false;
    values_[value].name = "store", values_[value].form = move;
    return value;
  }

  int stored_pair(int64_t number, DType type) {
    const Value pair = values_[read(number, /*is_complex=*/true)];
    require(pair.type == type, "elementwise: a pair has another precision than its output");
    values_.push_back(pair);
    return static_cast<int>(values_.size()) - 1;
  }

  Output* output_of(int value) {
    for (Output& output : program_.outputs) {
      if (output.value == value) return &output;
    }
    return nullptr;
  }

  void count_uses() {
    for (const Output& output : program_.outputs) ++values_[output.value].uses;
    for (auto value = values_.rbegin(); value != values_.rend(); ++value) {
      value->uses += value->can_fail;
      if (value->uses == 0) continue;
      for (int argument : value->arguments) ++values_[argument].uses;
    }
  }

  // Replaces a value and arguments that nothing else uses by the first fused operation that has their formula.
  void fuse(Value& value) {
    if (value.uses == 0 || value.scalar) return;
    for (const simd::NamedOperation* fused = routines_.fused; fused->name; ++fused) {
      Match found;
      if (fused->type != value.type || !match(fused->name, value, found)) continue;
      for (int number : found.absorbed) {
        values_[number].uses = 0;
        value.cycles += values_[number].cycles;
      }
      value.operation = fused->operation, value.form = fused;
      value.arguments = found.arguments;
      return;
    }
  }

  // Matches a formula such as add(mul(_,_),_). Returns the text after it, or null.
  const char* match(const char* formula, const Value& value, Match& found) const {
    const size_t length = value.name.size();
    if (value.name.compare(0, length, formula, std::strcspn(formula, "(")) != 0) return nullptr;
    const bool commutes = value.name == "add" || value.name == "mul";
    for (size_t swapped = 0; swapped <= commutes; ++swapped) {
      Match extended = found;
      const char* rest = formula + length;
      for (size_t i = 0; rest && i < value.arguments.size(); ++i) {
        const int number = value.arguments[i ^ swapped];
        const Value& argument = values_[number];
        if (*++rest == '_') {
          extended.arguments.push_back(number);
          ++rest;
        } else {
          extended.absorbed.push_back(number);
          rest = argument.uses == 1 && !argument.scalar ? match(rest, argument, extended) : nullptr;
        }
      }
      if (!rest) continue;
      found = std::move(extended);
      return rest + 1;
    }
    return nullptr;
  }

  // Each step has a fixed cost, so tiles are as long as the first-level cache allows.
  void choose_tile(const std::vector<int>& last_read) {
    constexpr int64_t kCachedBytes = 24 << 10;
    int narrowest = sizeof(float), live = 0, bytes_each = 0;
    for (const Input& input : program_.inputs) live += input.item_size;
    for (const Output& output : program_.outputs) live += output.item_size;
    std::vector<int> freed(program_.body.size());  // bytes of the temporaries that each step is the last to read
    for (size_t position = 0; position < program_.body.size(); ++position) {
      const int result = program_.body[position].result;
      const Value& value = values_[result];
      if (!output_of(result) && last_read[result] >= 0) {
        live += value.item_size(), freed[last_read[result]] += value.item_size();
      }
      bytes_each = std::max(bytes_each, live), live -= freed[position];
      // Conversions touch exactly their items.
      if (!value.name.empty()) narrowest = std::min(narrowest, info(value.type).item_size);
    }
    program_.block = simd::kBlockBytes / narrowest;
    const auto stays = [](const Input& input) { return input.is_by_rows || input.kind == Input::Kind::dense; };
    if (program_.row && program_.body.size() == 1 &&
        std::all_of(program_.inputs.begin(), program_.inputs.end(), stays)) {
      bytes_each = 3;  // nothing waits in the cache, so tiles can be long
    }
    while (2 * program_.tile * std::max(bytes_each, 1) <= kCachedBytes) program_.tile *= 2;
  }

  // Returns the last step of the body that reads each value.
  std::vector<int> emit_steps() {
    std::vector<int> last_read(values_.size(), -1);
    for (int number = 0; number < static_cast<int>(values_.size()); ++number) {
      const Value& value = values_[number];
      program_.item_sizes.push_back(value.item_size());
      if (!value.operation || value.uses == 0) continue;
      const int position = static_cast<int>(program_.body.size());
      simd::Step step{value.operation, number, {}, {}};
      for (size_t i = 0; i < value.arguments.size(); ++i) {
        step.arguments[i] = value.arguments[i];
        step.moves[i] = !values_[value.arguments[i]].scalar;
        if (step.moves[i]) last_read[value.arguments[i]] = position;
      }
      (value.scalar ? program_.prologue : program_.body).push_back(step);
      if (Output* output = output_of(number)) output->step = position;
      if (!value.scalar) program_.cycles_each += value.cycles;
    }
    for (Input& input : program_.inputs) input.last_read = last_read[input.value];
    return last_read;
  }

  // Between the first step and a store, memory would be idle. So each step there fetches the next tile of one input.
  void share_out_fetching() {
    auto input = program_.inputs.begin();
    for (size_t position = 1; position < program_.body.size(); ++position) {
      simd::Step& step = program_.body[position];
      if (values_[step.result].is_conversion() || output_of(step.result)) continue;
      while (input != program_.inputs.end() && input->kind != Input::Kind::dense) ++input;
      if (input == program_.inputs.end()) return;
      step.upcoming = input->value, step.upcoming_item_size = input->item_size;
      ++input;
    }
  }

  // Temporaries take turns in as few homes as possible. Inputs, outputs and scalars keep theirs.
  void assign_homes(const std::vector<int>& last_read) {
    int64_t& total = program_.scratch_bytes = values_.size() * sizeof(void*);
    Ints& homes = program_.homes = Ints(values_.size(), 0);
    const int64_t tile = std::min(program_.tile, program_.count);
    const auto new_home = [&](int value, int64_t items) {
      homes[value] =
          Part<char>(total, {round_up(items * program_.item_sizes[value], simd::kBlockBytes) + kSlackBytes}).offset;
    };
    for (const Input& input : program_.inputs) {
      new_home(input.value, tile + (input.kind == Input::Kind::periodic ? input.period : 0));
    }
    for (const Scalar& scalar : program_.scalars) new_home(scalar.value, 0);
    for (const simd::Step& step : program_.prologue) new_home(step.result, 0);
    Ints vacant[17];  // by item size
    for (size_t position = 0; position < program_.body.size(); ++position) {
      const int result = program_.body[position].result;
      Ints& choices = vacant[program_.item_sizes[result]];
      if (choices.empty() || output_of(result)) {
        new_home(result, tile);
      } else {
        homes[result] = choices.back();
        choices.pop_back();
      }
      for (int argument : values_[result].arguments) {
        if (last_read[argument] != static_cast<int>(position) || !values_[argument].operation || output_of(argument))
          continue;
        Ints& freed = vacant[program_.item_sizes[argument]];
        if (std::find(freed.begin(), freed.end(), homes[argument]) == freed.end()) freed.push_back(homes[argument]);
      }
    }
  }

  const simd::Routines& routines_ = simd::routines();
  std::vector<Value> values_;
  std::vector<int> registers_;  // the value of each instruction
  std::map<std::pair<int, DType>, int> converted_;
  bool may_assume_, has_assumed_ = false;
  TileProgram program_;
};

}  // namespace

TileProgram compile(const Loop& loop, int64_t input_count, Kernel& kernel) {
  const int64_t shared_scratch = kernel.shared_scratch;
  Compiler compiler(loop, input_count, kernel, /*may_assume=*/true);
  TileProgram program = compiler.finish();
  if (compiler.has_assumed()) {
    kernel.shared_scratch = shared_scratch;  // both find their prepared inputs in the same places
    program.fallback = std::make_shared<TileProgram>(Compiler(loop, input_count, kernel, false).finish());
    program.scratch_bytes = std::max(program.scratch_bytes, program.fallback->scratch_bytes);
  }
  return program;
}

}  // namespace sporo::elementwise
