// From a loop's instructions to a TileProgram: choose operations, fuse neighbours, and share out the scratch memory.
#include <cstring>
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
  int uses = 0;
};

struct Match {
  std::vector<int> arguments, absorbed;
};

class Compiler {
 public:
  Compiler(const Loop& loop, int64_t input_count, std::vector<Slot>& slots) {
    const auto& [shape, inputs, code, outputs] = loop;
    program_.count = product(shape);
    for (const auto& [buffer, dtype, strides] : inputs) {
      if (buffer < 0 || buffer >= input_count)
        refuse("elementwise: buffer " + std::to_string(buffer) + " is not an input");
      const DType type = parse_dtype(dtype);
      Input input = describe_input(static_cast<int>(buffer), info(type).item_size, shape, strides);
      slots[buffer].include(slot_of(input.item_size, {input.span}));
      input.value = static_cast<int>(values_.size());
      values_.push_back({type, input.kind == Input::Kind::scalar, nullptr, {}, {}});
      program_.inputs.push_back(std::move(input));
    }
    for (const Instruction& instruction : code) registers_.push_back(translate(instruction));
    for (const auto& [buffer, dtype, number] : outputs) {
      if (buffer < input_count || buffer >= static_cast<int64_t>(slots.size())) {
        refuse("elementwise: buffer " + std::to_string(buffer) + " is not an output; outputs follow the inputs");
      }
      const DType type = parse_dtype(dtype);
      slots[buffer] = slot_of(info(type).item_size, shape);
      program_.outputs.push_back({static_cast<int>(buffer), stored(read(number), type), info(type).item_size, 0});
    }
  }

  TileProgram finish() && {
    count_uses();
    for (auto value = values_.rbegin(); value != values_.rend(); ++value) fuse(*value);
    const auto unused = [&](const Input& input) { return values_[input.value].uses == 0; };
    program_.inputs.erase(std::remove_if(program_.inputs.begin(), program_.inputs.end(), unused),
                          program_.inputs.end());
    assign_homes(emit_steps());
    routines_.join_steps(program_.body.data(), program_.body.size());
    return std::move(program_);
  }

 private:
  int read(int64_t number) const {
    if (number < 0 || number >= static_cast<int64_t>(registers_.size())) {
      refuse("elementwise: register " + std::to_string(number) + " is not defined yet");
    }
    return registers_[number];
  }

  int add(DType type, Operation operation, std::vector<int> arguments, double cycles) {
    const bool scalar = std::all_of(arguments.begin(), arguments.end(), [&](int each) { return values_[each].scalar; });
    values_.push_back({type, scalar, operation, {}, std::move(arguments), cycles});
    return static_cast<int>(values_.size()) - 1;
  }

  int convert(int value, DType to) {
    const DType from = values_[value].type;
    if (from == to) return value;
    if (const Operation operation = routines_.conversion(from, to)) return add(to, operation, {value}, 0.3);
    return convert(convert(value, info(from).computed_as), to);
  }

  static const simd::NamedOperation* find(const simd::NamedOperation* list, const std::string& name, DType type) {
    for (; list->name; ++list) {
      if (list->type == type && name == list->name) return list;
    }
    return nullptr;
  }

  int translate(const Instruction& instruction) {
    const auto& [name, type_name, numbers] = instruction;
    const DType type = parse_dtype(type_name);
    const auto check = [&, &name = name, &type_name = type_name](bool condition, const char* problem) {
      if (!condition) refuse("elementwise: " + name + " of " + type_name + " " + problem);
    };
    check(info(type).computed_as == type, "must use float32, float64 or int64");
    if (name == "load") {
      check(numbers.size() == 1 && numbers[0] >= 0 && numbers[0] < static_cast<int64_t>(program_.inputs.size()),
            "needs the position of one input");
      return convert(program_.inputs[numbers[0]].value, type);
    }
    std::vector<int> arguments;
    for (int64_t number : numbers) arguments.push_back(read(number));
    if (name == "convert") {
      check(arguments.size() == 1, "has the wrong number of arguments");
      return convert(arguments[0], type);
    }
    for (int argument : arguments) check(values_[argument].type == type, "has an argument of another type");
    if (name.rfind("as_", 0) == 0 && name != "as_bool") {
      const DType narrow = parse_dtype(name.substr(3));
      check(arguments.size() == 1 && info(narrow).computed_as == type, "is not an operation of one argument");
      return convert(convert(arguments[0], narrow), type);
    }
    const std::pair<const simd::NamedOperation*, double> lists[] = {
        {routines_.arithmetic, 0.25}, {routines_.functions, 2}, {routines_.activations, 3}, {kScalarOperations, 20}};
    for (const auto& [list, cycles] : lists) {
      const simd::NamedOperation* found = find(list, name, type);
      if (!found) continue;
      check(found->arity == static_cast<int>(arguments.size()), "has the wrong number of arguments");
      Value& value = values_[add(type, found->operation, arguments, cycles)];
      value.can_fail = type == DType::int64 && (name == "floor_divide" || name == "remainder" || name == "fmod");
      value.name = name;
      return static_cast<int>(values_.size()) - 1;
    }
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
    value = add(type, copy_operation(info(type).item_size), {value}, 0.25);
    values_[value].scalar = false;
    return value;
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
    if (value.uses == 0 || value.scalar || value.type != DType::float32) return;
    for (const simd::NamedOperation* fused = routines_.fused; fused->name; ++fused) {
      Match found;
      if (!match(fused->name, value, found)) continue;
      for (int number : found.absorbed) {
        values_[number].uses = 0;
        value.cycles += values_[number].cycles;
      }
      value.operation = fused->operation;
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

  // Returns the last step of the body that reads each value.
  std::vector<int> emit_steps() {
    std::vector<int> last_read(values_.size(), -1);
    for (int number = 0; number < static_cast<int>(values_.size()); ++number) {
      const Value& value = values_[number];
      program_.item_sizes.push_back(info(value.type).item_size);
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
      program_.can_fail |= value.can_fail;
    }
    for (Input& input : program_.inputs) {
      input.last_read = last_read[input.value];
      program_.cycles_each += input.kind == Input::Kind::strided ? 1 : 0.1;
    }
    return last_read;
  }

  // Temporaries take turns in as few homes as possible. Inputs, outputs and scalars keep theirs.
  void assign_homes(const std::vector<int>& last_read) {
    int64_t& total = program_.scratch_bytes = values_.size() * sizeof(void*);
    Ints& homes = program_.homes = Ints(values_.size(), 0);
    const int64_t tile = std::min(kTile, program_.count);
    const auto new_home = [&](int value, int64_t items) {
      homes[value] =
          Part<char>(total, {round_up(items * program_.item_sizes[value], simd::kBlockBytes) + kSlackBytes}).offset;
    };
    for (const Input& input : program_.inputs) {
      const int64_t extra = input.kind == Input::Kind::periodic ? input.period : 0;
      new_home(input.value, input.kind == Input::Kind::scalar ? 0 : tile + extra);
    }
    for (const simd::Step& step : program_.prologue) new_home(step.result, 0);
    Ints vacant[9];  // by item size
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
  TileProgram program_;
};

}  // namespace

TileProgram compile(const Loop& loop, int64_t input_count, std::vector<Slot>& slots) {
  return Compiler(loop, input_count, slots).finish();
}

}  // namespace sporo::elementwise
