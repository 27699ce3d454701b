#include "cinn_like/options/flags.h"

#include <algorithm>
#include <array>
#include <map>
#include <type_traits>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "hlir/readers/suggestion.h"
#include "runtime/cpu/team.h"

namespace cinn_like {
namespace {

// By Command.
constexpr absl::string_view kCommandNames[] = {
    "`compile`", "`run`", "`bench`", "`explain`", "cinn_like_compile", "a session"};

constexpr int For(auto... commands) { return ((1 << static_cast<int>(commands)) | ...); }
constexpr int kForCommandLine =
    For(Command::kCompile, Command::kRun, Command::kBench, Command::kExplain);
constexpr int kForCompiling = kForCommandLine | For(Command::kApiCompile);

bool IsOfTheApi(Command command) { return (For(command) & kForCommandLine) == 0; }

absl::Status BadValue(const GivenFlag& given, const auto&... advice) {
  return BadInput("--", given.flag->name, "=", given.value, ": ", advice...);
}

// Sets the field at the end of a path of members, in the way that suits its type.
template <auto... kPath>
absl::Status SetField(const GivenFlag& given, Invocation& invocation) {
  auto& field = (invocation.*....*kPath);
  using Field = std::remove_reference_t<decltype(field)>;
  if constexpr (std::is_same_v<Field, bool>) {
    if (!absl::SimpleAtob(given.value, &field)) return BadValue(given, "choose one of true, false");
  } else if constexpr (std::is_integral_v<Field>) {
    if (!absl::SimpleAtoi(given.value, &field) || field < 0)
      return BadValue(given, "give a whole number of 0 or more");
  } else if constexpr (std::is_assignable_v<Field, std::string>) {
    field = std::string(given.value);
  } else {
    field = absl::StrSplit(given.value, ',', absl::SkipEmpty());
  }
  return absl::OkStatus();
}

// Hands the value to the method at the end of a path of members.
template <auto kMethod, auto... kPath>
absl::Status CallMethod(const GivenFlag& given, Invocation& invocation) {
  return ((invocation.*....*kPath).*kMethod)(given.value);
}

// For a form such as "=default|strict", with a value for each of its words.
template <auto kField, auto... kValues>
absl::Status SetChoice(const GivenFlag& given, Invocation& invocation) {
  const std::vector<absl::string_view> words = absl::StrSplit(given.flag->form.substr(1), '|');
  const auto word = std::ranges::find(words, given.value);
  if (word == words.end()) return BadValue(given, "choose one of ", absl::StrJoin(words, ", "));
  invocation.*kField = std::array{kValues...}.at(word - words.begin());
  return absl::OkStatus();
}

absl::Status SetPrecision(const GivenFlag& given, Invocation& to) {
  RETURN_IF_ERROR((SetChoice<&Settings::weight_bits, 0, 0, 8, 4>(given, to)));
  to.precision = to.weight_bits == 0 ? ParseDType(given.value) : std::nullopt;
  return absl::OkStatus();
}

absl::Status SetThreads(const GivenFlag& given, Invocation& to) {
  if (SetField<&Invocation::threads>(given, to).ok() && to.threads <= kMaxThreads)
    return absl::OkStatus();
  return BadValue(given, "give 1 to ", kMaxThreads, ", or 0 for every core");
}

absl::Status SetDevice(const GivenFlag& given, Invocation& to) {
  to.opens_device = true;
  to.device = Device::kCuda;
  absl::string_view card = given.value;
  if (absl::ConsumePrefix(&card, "cuda:") && absl::SimpleAtoi(card, &to.gpu) && to.gpu >= 0)
    return absl::OkStatus();
  const std::map<absl::string_view, Device> devices = {{"auto", Device::kAuto},
                                                       {"cuda", Device::kCuda},
                                                       {"cpu", Device::kCpu},
                                                       {"sim", Device::kSimulator},
                                                       {"reference", Device::kReference}};
  const bool api = IsOfTheApi(to.command);
  const auto found = devices.find(given.value);
  if (found == devices.end() || (api && found->second == Device::kReference))
    return BadValue(given, "choose one of auto, cuda, cuda:N, cpu, sim", api ? "" : ", reference");
  to.device = found->second;
  return absl::OkStatus();
}

constexpr absl::string_view kTrueOrFalse = "=true|false";

constexpr Flag kAllFlags[] = {
    {"output", "=FILE.cinn", For(Command::kCompile), SetField<&Invocation::output>,
     "Write the compiled program, which `run` and `bench` accept as a model."},
    {"threads", "=N", For(Command::kRun, Command::kBench, Command::kApiSession), SetThreads,
     "How many threads run kernels on the CPU; the default is one for each core. Results do not "
     "depend on it."},
    {"outputs", "=FILE.npz", For(Command::kRun), SetField<&Invocation::outputs>,
     "Write each output under its name; a type that NumPy lacks is widened."},
    {"check", "", For(Command::kRun), SetField<&Invocation::check>,
     "Compare with the reference evaluator, and fail on a mismatch. Trace that, or a NaN, to the "
     "first launch at fault."},
    {"repro_dir", "=DIR", For(Command::kRun), SetField<&Invocation::repro_dir>,
     "Where --check writes the group at fault and its inputs; empty for nowhere. The default is "
     "the model's name with .repro, in the current folder."},
    {"sample_blocks", "=N", For(Command::kRun), SetField<&Invocation::sample_blocks>,
     "Simulate only about N blocks of each launch. --check then compares what those wrote, and "
     "needs a program of one launch."},
    {"trace", "=FILE.json", For(Command::kBench), SetField<&Invocation::trace>,
     "Write the launches' times as a trace for Perfetto or chrome://tracing."},
    {"why", "=NODE", For(Command::kExplain), SetField<&Invocation::why>,
     "Say where this node is computed, and why its neighbours are not fused with it. * and ? are "
     "wildcards."},
    {"in_place", "=OUTPUT=INPUT,...", kForCompiling, CallMethod<&Settings::AddInPlace>,
     "Ask that these outputs may take those inputs' memory. An update of a part, such as one "
     "position of a cache, then writes only that part."},
    {"capacity", "=N", kForCompiling, SetField<&Settings::capacity>,
     "For a cache in --in_place that grows by a concat: the input and the output become one buffer "
     "of this length, and a run writes only what it appends."},
    {"on_fault", "=report|trap", For(Command::kApiSession),
     SetChoice<&Invocation::traps_on_fault, false, true>,
     "With `trap`, a fault on a GPU acts as a device-side assertion."},
    {"inputs", "=PATH|NAME=FILE.npy,...", kForCompiling, SetField<&Settings::inputs>,
     "An .npz or .safetensors file, a folder of ONNX input_N.pb files, or a file for each input. "
     "The "
     "model is specialised to their shapes. A run without them takes seeded random values."},
    {"weights", "=PATH", kForCompiling, SetField<&Settings::weights>,
     "An .npz or .safetensors file. The inputs that it has are compiled in as constants."},
    {"as_inputs", "=NAME,...", kForCompiling, SetField<&Settings::as_inputs>,
     "ONNX inputs whose default values are not to be compiled in, so that each run gives them. "
     "Those in --inputs count too."},
    {"ops", "=DOMAIN.NAME[=GRAPH],...", kForCompiling, CallMethod<&Settings::AddOps>,
     "Define ONNX ops, each by a .pbtxt or .pb graph. One without a graph calls a function that "
     "the "
     "C API or Python gives the session."},
    {"target", "=ARCH", kForCompiling, CallMethod<&Settings::AddTargets>,
     "sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120; cpu for this processor, or a set such "
     "as cpu_avx2, cpu_avx512_vnni or cpu_neon. The default is the device's own when running on a "
     "GPU or the CPU, and otherwise sm_90. `compile` takes a list."},
    {"device", "=auto|cuda|cuda:N|cpu|sim|reference", kForCompiling | For(Command::kApiSession),
     SetDevice,
     "`sim` interprets the GPU code, slowly and with checks. `reference` evaluates the graph "
     "without compiling it. `auto` takes a GPU, or else the CPU, or `sim` if the target is a GPU. "
     "Given to `compile` or `explain`, it plans for that very device, in place of the usual card "
     "of a target."},
    {"dims", "=NAME=SIZE,...", kForCompiling | For(Command::kApiSession),
     CallMethod<&Settings::AddDims>,
     "Sizes of symbolic dimensions, such as batch=8,sequence=128. One that is left open may have a "
     "range and a typical size, as in batch=1..64:8."},
    {"numerics", "=default|strict", kForCompiling,
     SetChoice<&Settings::numerics, Numerics::kDefault, Numerics::kStrict>,
     "`strict` rounds after every op, and uses no approximation or fused multiply-add. Sums may be "
     "reordered in both."},
    {"precision", "=float16|bfloat16|int8|int4", kForCompiling, SetPrecision,
     "Convert a float32 model; reductions and norms stay in float32. int8 and int4 quantise the "
     "weights of its matmuls and convolutions."},
    {"tf32", "", kForCompiling, SetField<&Settings::tf32>,
     "Let float32 matmuls round their operands to TF32, for tensor cores."},
    {"libraries", kTrueOrFalse, kForCompiling, SetField<&Settings::libraries>,
     "Allow calls to cuBLASLt. Generated code stands in where it is missing."},
    {"tune", "", kForCompiling, SetField<&Settings::tune>,
     "On a GPU or the CPU, time a few schedules for each launch and keep the winners in the cache. "
     "Elsewhere, use the winners that the cache has."},
    {"reserved_sms", "=N", kForCompiling | For(Command::kApiSession),
     SetField<&Settings::reserved_sms>,
     "Leave N of a GPU's SMs to other work, such as NCCL's kernels. Grids that stay resident take "
     "only the rest, and at least 8."},
    {"cache_dir", "=DIR", kForCompiling, SetField<&Settings::cache_dir>,
     "Where compiled kernels are kept; empty for nowhere. The default is "
     "$XDG_CACHE_HOME/cinn_like, or ~/.cache/cinn_like."},
    {"keep", "=NODE,...", kForCompiling, SetField<&Settings::controls, &Controls::keep>,
     "Keep these nodes' results out of fusion: each is stored, and its readers load it. * and ? "
     "are wildcards."},
    {"disable", "=RULE,...", kForCompiling, CallMethod<&Controls::Disable, &Settings::controls>,
     "Switch off fusion rules or graph passes. A wrong name lists them all."},
    {"fusion", kTrueOrFalse, kForCompiling, SetField<&Settings::controls, &Controls::fusion>,
     "With false, every op is a launch of its own."},
    {"schedule", "=NODE:PARAMETER=VALUE,...;NODE:...", kForCompiling,
     CallMethod<&Controls::AddSchedules, &Settings::controls>,
     "Give the schedule of a node's group. `explain --why=NODE` shows its parameters."},
    {"report", "=FILE.json", kForCommandLine, SetField<&Invocation::report>,
     "Write the launches, their resources and traffic, and what was measured."},
    {"html", "=FILE.html", kForCommandLine, SetField<&Invocation::html>,
     "Write the plan as one page to explore, with whatever was measured."},
    {"dot", "=FILE.dot", kForCommandLine, SetField<&Invocation::dot>,
     "Write the groups and the cuts between them for Graphviz."},
    {"dump_dir", "=DIR", kForCommandLine, SetField<&Invocation::dump_dir>,
     "Write each kernel as a file that compiles alone: a .cu with its .ptx, or for a CPU a .cc."},
    {"dump_ir", "=DIR", kForCompiling, SetField<&Settings::controls, &Controls::dump_ir>,
     "Write the graph, the groups and each kernel's IR after each pass."},
    // The command line answers these itself, and then runs no command.
    {"help"},
    {"h"},
    {"version"},
};

const Flag* FlagNamed(absl::string_view name) {
  const Flag* flag = std::ranges::find(kAllFlags, name, &Flag::name);
  return flag != std::end(kAllFlags) ? flag : nullptr;
}

bool NeedsNoValue(const Flag& flag) { return flag.form.empty() || flag.form == kTrueOrFalse; }

absl::Status NoSuchFlag(absl::string_view name) {
  std::vector<absl::string_view> known;
  for (const Flag& flag : kAllFlags) known.push_back(flag.name);
  return BadInput("--", name, " is not a flag", Suggestion(name, known));
}

absl::Status NotTakenBy(Command command, const Flag& flag) {
  std::vector<absl::string_view> takers;
  for (int other = 0; other < std::ssize(kCommandNames); ++other) {
    if (flag.IsTakenBy(static_cast<Command>(other))) takers.push_back(kCommandNames[other]);
  }
  return BadInput("--", flag.name, " is not a flag of ", kCommandNames[static_cast<int>(command)],
                  takers.empty() ? "" : ", but of ", absl::StrJoin(takers, ", "));
}

}  // namespace

bool Flag::IsTakenBy(Command command) const { return (commands & For(command)) != 0; }

absl::Span<const Flag> AllFlags() { return kAllFlags; }

absl::StatusOr<Arguments> Arguments::Split(absl::Span<const std::string> words) {
  Arguments arguments;
  for (const std::string* next = words.begin(); next != words.end();) {
    absl::string_view word = *next++;
    if (word == "--") {
      arguments.others.insert(arguments.others.end(), next, words.end());
      break;
    }
    if (word == "-" || !absl::ConsumePrefix(&word, "-")) {
      arguments.others.push_back(word);
      continue;
    }
    absl::ConsumePrefix(&word, "-");
    const size_t equals = word.find('=');
    const std::string name = absl::StrReplaceAll(word.substr(0, equals), {{"-", "_"}});
    const Flag* const flag = FlagNamed(name);
    if (flag == nullptr) {
      const Flag* const negated = FlagNamed(absl::StripPrefix(name, "no"));
      if (negated == nullptr || !NeedsNoValue(*negated) || equals != word.npos)
        return NoSuchFlag(name);
      arguments.flags.push_back({negated, "false"});
    } else if (equals != word.npos) {
      arguments.flags.push_back({flag, word.substr(equals + 1)});
    } else if (NeedsNoValue(*flag)) {
      arguments.flags.push_back({flag, "true"});
    } else if (next != words.end()) {
      arguments.flags.push_back({flag, *next++});
    } else {
      return BadInput("--", name, " is missing its argument: write --", name, flag->form);
    }
  }
  return arguments;
}

bool Arguments::Has(absl::string_view flag) const {
  return std::ranges::any_of(flags, [&](const GivenFlag& given) {
    bool is_on = true;
    return given.flag == FlagNamed(flag) && (!absl::SimpleAtob(given.value, &is_on) || is_on);
  });
}

absl::Status Arguments::ApplyTo(Invocation& invocation) const {
  for (auto given = flags.begin(); given != flags.end(); ++given) {
    const Flag& flag = *given->flag;
    if (!flag.IsTakenBy(invocation.command)) return NotTakenBy(invocation.command, flag);
    if (std::ranges::count(given + 1, flags.end(), &flag, &GivenFlag::flag) > 0) {
      if (absl::EndsWith(flag.form, "..."))
        return BadInput("--", flag.name, " is given twice: write one list, as --", flag.name,
                        flag.form);
      if (IsOfTheApi(invocation.command)) return BadInput("--", flag.name, " is given twice");
      // On a command line the last one counts, so that a user can override a script's.
      continue;
    }
    RETURN_IF_ERROR(flag.parse(*given, invocation));
  }
  return absl::OkStatus();
}

absl::StatusOr<Invocation> ParseFlags(Command command, absl::Span<const std::string> words) {
  ASSIGN_OR_RETURN(const Arguments arguments, Arguments::Split(words));
  if (!arguments.others.empty())
    return BadInput("'", arguments.others.front(), "' is not written as --NAME=VALUE");
  Invocation invocation{.command = command};
  RETURN_IF_ERROR(arguments.ApplyTo(invocation));
  return invocation;
}

}  // namespace cinn_like
