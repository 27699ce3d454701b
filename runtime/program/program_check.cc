#include "runtime/program/program_check.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "hlir/target.h"
#include "runtime/driver.h"
#include "runtime/executor/layout.h"
#include "runtime/program/program.h"
#include "runtime/program/sizes.h"

namespace cinn_like {
namespace {

using proto::Argument;

// The most that CUDA takes, in pointers.
constexpr int kMaxArguments = 32764 / 8;

// Applies `check` to each of `items`, and says which one fails.
template <typename Items, typename Check>
absl::Status CheckEach(absl::string_view what, const Items& items, const Check& check) {
  for (int i = 0; i < items.size(); ++i) {
    if (const absl::Status checked = check(items[i], i); !checked.ok()) {
      return Within(absl::StrCat(what, " ", i), checked);
    }
  }
  return absl::OkStatus();
}

class Validator {
 public:
  explicit Validator(const Program& program)
      : program_(program),
        code_(program.code),
        constants_(static_cast<int>(program.constants.size())),
        written_(code_.outputs_size()) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(const Target target, ParseTarget(code_.target()));
    const bool needs_ptx = std::visit(
        Cases{[](const Gpu&) { return true; }, [](const Cpu&) { return false; }}, target);
    RETURN_IF_ERROR(CheckDimensions());
    const auto check = [this](const auto& item, int index) { return Check(item, index); };
    RETURN_IF_ERROR(CheckEach("formula", code_.formulas(), check));
    RETURN_IF_ERROR(CheckTensors());
    for (const proto::SizeCheck& size_check : code_.size_checks())
      RETURN_IF_ERROR(CheckSizes({&size_check.slack()}));
    RETURN_IF_ERROR(CheckEach("slice", code_.arena(), check));
    RETURN_IF_ERROR(CheckSizes({&code_.counter_bytes()}));
    for (const proto::Kernel& kernel : code_.kernels()) {
      if ((needs_ptx && kernel.ptx().empty()) || kernel.binary().empty()) {
        return BadInput("kernel '", kernel.name(), "' has not been compiled");
      }
    }
    RETURN_IF_ERROR(CheckEach("step", code_.steps(), check));
    int steps = 0;
    for (const proto::Program* code : CodeWithSteps(code_)) steps += code->steps_size();
    if (code_.has_report() && code_.report().launches_size() != steps) {
      return BadInput("the report has ", code_.report().launches_size(),
                      " launches, but the program has ", steps);
    }
    return code_.has_flow() ? CheckFlow() : CheckOutputsAreWritten();
  }

 private:
  absl::Status CheckSizes(absl::Span<const proto::Size* const> sizes) const {
    for (const proto::Size* size : sizes) {
      RETURN_IF_ERROR(CheckRange("a formula's number", size->formula(), 0, code_.formulas_size()));
    }
    return absl::OkStatus();
  }
  absl::Status CheckList(const google::protobuf::RepeatedPtrField<proto::Size>& sizes) const {
    for (const proto::Size& size : sizes) RETURN_IF_ERROR(CheckSizes({&size}));
    return absl::OkStatus();
  }

  absl::Status CheckDimensions() const {
    absl::flat_hash_set<absl::string_view> names;
    for (const proto::Dimension& dimension : code_.dimensions()) {
      const std::string& name = dimension.name();
      if (!names.insert(name).second) return BadInput("two dimensions are named '", name, "'");
      if (dimension.divisor() < 1 || dimension.typical() % dimension.divisor() != 0 ||
          dimension.typical() < dimension.min() || dimension.typical() > dimension.max()) {
        return BadInput("the typical size of dimension '", name, "' is not within its limits");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckTensors() const {
    absl::flat_hash_set<absl::string_view> names;
    for (const proto::TensorSpec& input : code_.inputs()) {
      if (!names.insert(input.name()).second)
        return BadInput("two inputs are named '", input.name(), "'");
    }
    for (const auto* specs : {&code_.inputs(), &code_.outputs()}) {
      for (const proto::TensorSpec& spec : *specs) {
        if (!ParseDType(spec.dtype())) {
          return BadInput("'", spec.name(), "' has the unknown type '", spec.dtype(), "'");
        }
        RETURN_IF_ERROR(CheckRange("a rank", spec.shape_size(), 0, kMaxRank));
        RETURN_IF_ERROR(CheckList(spec.shape()));
        RETURN_IF_ERROR(CheckRange("in_place_of", spec.in_place_of(), 0, code_.inputs_size()));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Check(const proto::Formula& formula, int index) const {
    RETURN_IF_ERROR(CheckRange("the operation", formula.op(), 0, proto::Formula::Op_MAX));
    RETURN_IF_ERROR(CheckRange("an operand", formula.a().formula(), 0, index));
    RETURN_IF_ERROR(CheckRange("an operand", formula.b().formula(), 0, index));
    if (formula.op() != proto::Formula::DIMENSION) return absl::OkStatus();
    return CheckRange("the dimension", formula.dimension(), 0, code_.dimensions_size() - 1);
  }

  absl::Status Check(const proto::Slice& slice, int index) const {
    for (const int earlier : slice.after()) {
      RETURN_IF_ERROR(CheckRange("a slice before it", earlier, 0, index - 1));
    }
    return CheckSizes({&slice.bytes(), &slice.offset()});
  }

  absl::Status Check(const proto::Step& step, int /*index*/) {
    if (step.variants().empty() || !step.variants().rbegin()->conditions().empty()) {
      return BadInput("it does not end with a variant that always applies");
    }
    return CheckEach("variant", step.variants(),
                     [this](const proto::Launch& launch, int) { return CheckLaunch(launch); });
  }

  absl::Status CheckLaunch(const proto::Launch& launch) {
    RETURN_IF_ERROR(CheckRange("the kernel", launch.kernel(), 0, code_.kernels_size() - 1));
    RETURN_IF_ERROR(CheckRange("the block size", launch.threads(), 1, Gpu::kMaxThreadsPerBlock));
    RETURN_IF_ERROR(CheckRange("the cluster size", launch.cluster(), 0, INT32_MAX));
    RETURN_IF_ERROR(CheckSizes({&launch.blocks(), &launch.shared_bytes()}));
    RETURN_IF_ERROR(CheckList(launch.conditions()));
    RETURN_IF_ERROR(CheckRange("the argument count", launch.arguments_size(), 0, kMaxArguments));
    RETURN_IF_ERROR(
        CheckEach("argument", launch.arguments(),
                  [this](const Argument& argument, int) { return CheckArgument(argument); }));
    return launch.has_library() ? Within("the library call", CheckCall(launch)) : absl::OkStatus();
  }

  absl::Status CheckArgument(const Argument& argument) {
    const Argument::Space space = argument.space();
    RETURN_IF_ERROR(CheckRange("the space", space, 0, Argument::Space_MAX));
    const int counts[] = {code_.inputs_size(), code_.outputs_size(), constants_,
                          code_.arena_size()};
    if (space <= Argument::ARENA) {
      RETURN_IF_ERROR(CheckRange("the index", argument.index(), 0, counts[space] - 1));
    }
    if (argument.written() && (space == Argument::INPUT || space == Argument::CONSTANT)) {
      return BadInput("it writes to an input or a constant");
    }
    if (argument.written() && space == Argument::OUTPUT) written_[argument.index()] = true;
    RETURN_IF_ERROR(CheckSizes({&argument.offset(), &argument.size(), &argument.value()}));
    return argument.has_tensor_map() ? CheckMap(argument.tensor_map()) : absl::OkStatus();
  }

  // The drivers check the hardware's own limits.
  absl::Status CheckMap(const proto::TensorMap& map) const {
    RETURN_IF_ERROR(CheckRange("the map's rank", map.extents_size(), 1, 5));
    RETURN_IF_ERROR(CheckRange("the map's element size", map.element_bytes(), 1, 8));
    if (map.stride_bytes_size() + 1 != map.extents_size() || map.box_size() != map.extents_size()) {
      return BadInput("the map's extents, strides and box differ in rank");
    }
    RETURN_IF_ERROR(CheckList(map.extents()));
    RETURN_IF_ERROR(CheckList(map.stride_bytes()));
    return CheckSizes({&map.offset_bytes()});
  }

  absl::Status CheckCall(const proto::Launch& launch) const {
    const proto::MatmulCall& call = launch.library();
    if (!IsFloat(ParseDType(call.dtype()).value_or(kBool))) {
      return BadInput("'", call.dtype(), "' is not a float type");
    }
    RETURN_IF_ERROR(
        CheckRange("the activation", call.activation(), 0, proto::MatmulCall::Activation_MAX));
    if (!call.has_a() || !call.has_b() || !call.has_d() || !call.has_batch()) {
      return BadInput("it lacks A, B, D or the batch");
    }
    for (const proto::Matrix* matrix : {&call.a(), &call.b(), &call.c(), &call.d(), &call.bias()}) {
      RETURN_IF_ERROR(
          CheckRange("a matrix's argument", matrix->argument(), 0, launch.arguments_size() - 1));
      RETURN_IF_ERROR(CheckSizes({&matrix->offset(), &matrix->leading(), &matrix->batch_stride()}));
    }
    if (call.c().column_major() || call.d().column_major() || call.bias().column_major()) {
      return BadInput("only A and B may be column-major");
    }
    if (!launch.arguments(call.d().argument()).written()) return BadInput("D is not writable");
    return CheckSizes({&call.m(), &call.n(), &call.k(), &call.batch()});
  }

  absl::Status CheckFlow() const {
    const proto::Flow& flow = code_.flow();
    int64_t constants = 0;
    for (const proto::Flow::Part& part : flow.parts()) {
      RETURN_IF_ERROR(
          CheckRange("a part's constants", part.constants(), 0, constants_ - constants));
      constants += part.constants();
      if (part.code().has_flow() || part.code().target() != code_.target())
        return BadInput("a part has a flow or a target of its own");
    }
    RETURN_IF_ERROR(CheckEach("part", PartsOf(program_),
                              [](const Program& part, int) { return ValidateProgram(part); }));
    RETURN_IF_ERROR(CheckRange("the number of values", flow.values(), 0,
                               static_cast<int64_t>(flow.root().ByteSizeLong())));
    if (flow.root().results_size() != code_.outputs_size())
      return BadInput("its flow does not give its outputs");
    return CheckBlock(flow.root());
  }

  absl::Status CheckValues(const google::protobuf::RepeatedField<int32_t>& values) const {
    for (int value : values)
      RETURN_IF_ERROR(CheckRange("a value", value, 0, code_.flow().values() - 1));
    return absl::OkStatus();
  }

  absl::Status CheckBindings(
      const google::protobuf::RepeatedPtrField<proto::Flow::Binding>& all) const {
    for (const proto::Flow::Binding& binding : all) {
      RETURN_IF_ERROR(CheckRange("a value", binding.value(), 0, code_.flow().values() - 1));
      RETURN_IF_ERROR(
          CheckRange("a dimension", binding.dimension(), 0, code_.dimensions_size() - 1));
    }
    return absl::OkStatus();
  }

  // Protobuf bounds the depth. What needs the tensors themselves is checked as they come.
  absl::Status CheckBlock(const proto::Flow::Block& block) const {
    RETURN_IF_ERROR(CheckValues(block.parameters()));
    RETURN_IF_ERROR(CheckValues(block.results()));
    RETURN_IF_ERROR(CheckBindings(block.bindings()));
    return CheckEach("action", block.actions(), [this](const proto::Flow::Action& action, int) {
      return CheckAction(action);
    });
  }

  absl::Status CheckAction(const proto::Flow::Action& action) const {
    using Action = proto::Flow::Action;
    RETURN_IF_ERROR(CheckRange("the kind", action.kind(), 0, Action::Kind_MAX));
    RETURN_IF_ERROR(CheckValues(action.operands()));
    RETURN_IF_ERROR(CheckValues(action.results()));
    RETURN_IF_ERROR(CheckBindings(action.bindings()));
    RETURN_IF_ERROR(CheckSizes({&action.trips()}));
    for (const proto::TensorSpec& type : action.types()) RETURN_IF_ERROR(CheckList(type.shape()));
    for (const proto::SizeCheck& check : action.checks())
      RETURN_IF_ERROR(CheckSizes({&check.slack()}));
    for (const proto::Flow::Block& body : action.bodies()) RETURN_IF_ERROR(CheckBlock(body));
    const int operands = action.operands_size(), results = action.results_size();
    bool fits = true;
    if (action.kind() == Action::READ_SIZES) fits = operands == 1;
    if (action.kind() == Action::BRANCH) fits = operands == 1 && action.bodies_size() == 2;
    if (action.kind() == Action::COMPUTE)
      fits = action.part() >= 0 && action.part() < code_.flow().parts_size();
    if (action.kind() == Action::LOOP) {
      fits = operands > 0 && results >= operands && action.types_size() == results &&
             action.bodies_size() == 1 && action.bodies(0).results_size() == results;
    }
    return fits ? absl::OkStatus() : BadInput("it does not have the form of its kind");
  }

  absl::Status CheckOutputsAreWritten() const {
    const auto is_zero = [](const proto::Size& size) {
      return size.formula() == 0 && size.constant() == 0;
    };
    for (int i = 0; i < code_.outputs_size(); ++i) {
      if (written_[i] || std::ranges::any_of(code_.outputs(i).shape(), is_zero)) continue;
      return BadInput("no launch writes output '", code_.outputs(i).name(), "'");
    }
    return absl::OkStatus();
  }

  const Program& program_;
  const proto::Program& code_;
  const int constants_;
  std::vector<bool> written_;
};

bool IsForCpu(const Program& program) { return absl::StartsWith(program.code.target(), "cpu_"); }

// Of a GPU's program. A later card of its generation may have less.
int64_t MostSharedBytes(const proto::Program& code) {
  int64_t most = 0;
  for (const proto::Flow::Part& part : code.flow().parts())
    most = std::max(most, MostSharedBytes(part.code()));
  for (const proto::Step& step : code.steps()) {
    for (const proto::Launch& launch : step.variants())
      most = std::max(most, launch.shared_bytes().constant());
  }
  return most;
}

// How well a program's code serves a device.
struct Fit {
  // Higher for better, and 0 if the device cannot run it. It may then say what the device lacks.
  int fitness = 0;
  std::string lack;
};

Fit FitOf(const Cpu& code, const Cpu& device, const proto::Program& /*program*/) {
  // Each of x86's sets includes the narrower ones.
  const bool same_family = code.is_arm() == device.is_arm();
  // But an extension for one width says nothing of another.
  const bool has_extension = !code.has_vnni || code.isa == device.isa ||
                             (code.isa < device.isa && device.has_vnni && HostHas(code.isa));
  if (same_family && code.lanes <= device.lanes && has_extension) return {1 + code.generation()};
  return {0, absl::StrCat(", and lacks ", FeaturesOf(code))};
}

Fit FitOf(const Gpu& code, const Gpu& device, const proto::Program& program) {
  // Machine code also runs on later cards of the same generation.
  if (code.arch / 10 != device.arch / 10 || code.arch > device.arch) return {};
  const int64_t needed = MostSharedBytes(program);
  if (needed <= device.shared_bytes_per_block) return {code.arch};
  return {0, absl::StrCat(", and has ", device.shared_bytes_per_block,
                          " bytes of shared memory for a block that needs ", needed)};
}

// For two kinds of processor.
Fit FitOf(const auto& /*code*/, const auto& /*device*/, const proto::Program& /*program*/) {
  return {};
}

}  // namespace

absl::StatusOr<int> ParseArch(absl::string_view target) {
  int arch = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(target, "sm_"), &arch) || arch < Gpu::kOldestArch ||
      target != absl::StrCat("sm_", arch)) {
    return BadInput("target '", target, "' is not a GPU of sm_75 or later");
  }
  return arch;
}

absl::StatusOr<Target> ParseTarget(absl::string_view target) {
  if (absl::StartsWith(target, "cpu_")) return TargetNamed(target);
  ASSIGN_OR_RETURN(const int arch, ParseArch(target));
  return *NearestGpu(arch);
}

absl::string_view FeaturesOf(const Cpu& cpu) { return InstructionSets()[cpu.isa].features; }

absl::Status ValidateProgram(const Program& program) {
  RETURN_IF_ERROR(Validator(program).Run());
  if (!program.code.dimensions().empty()) return absl::OkStatus();
  return LayOut(program.code, program.ConstantBytes(), Sizes(program.code, {})).status();
}

std::optional<Gpu> FirstGpuOf(absl::Span<const Program> programs) {
  const auto* found = std::ranges::find_if_not(programs, IsForCpu);
  if (found == programs.end()) return std::nullopt;
  return NearestGpu(ParseArch(found->code.target()).value_or(0));
}

bool HasCpuCode(absl::Span<const Program> programs) {
  return std::ranges::any_of(programs, IsForCpu);
}

absl::StatusOr<size_t> ChooseProgram(absl::Span<const Program> programs, const Driver& driver) {
  const Target device = driver.target();
  std::vector<absl::string_view> targets;
  size_t best = 0;
  int best_fitness = 0;

  std::string lack;
  for (size_t i = 0; i < programs.size(); ++i) {
    ASSIGN_OR_RETURN(const Target code,
                     ParseTarget(targets.emplace_back(programs[i].code.target())));
    const Fit fit = std::visit(
        [&](const auto& own, const auto& other) { return FitOf(own, other, programs[i].code); },
        code, device);
    // The targets ascend, so this is the least that it would need.
    if (lack.empty()) lack = fit.lack;
    if (fit.fitness <= best_fitness) continue;
    best = i;
    best_fitness = fit.fitness;
  }
  if (best_fitness > 0) return best;
  return absl::FailedPreconditionError(
      absl::StrCat("the program is compiled for ", absl::StrJoin(targets, " and "), ", but ",
                   driver.name(), " is ", device.name(), lack, ": compile it again"));
}

}  // namespace cinn_like
