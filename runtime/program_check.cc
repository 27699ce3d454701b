#include "runtime/program_check.h"

#include <cstdint>
#include <limits>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "hlir/target.h"
#include "proto/program.pb.h"
#include "runtime/tensor_spec.h"

namespace cinn_like {
namespace {

using proto::Argument;

// Far beyond any device, and small enough that sums of sizes cannot overflow.
constexpr int64_t kMaxBytes = kMaxElements * 8;
// The most that CUDA takes, in pointers.
constexpr int kMaxArguments = 32764 / 8;

absl::Status CheckRange(absl::string_view what, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return BadInput(what, " is ", value, ", outside [", least, ", ", most, "]");
}

// The size of each buffer of each space.
class Spaces {
 public:
  Spaces(const proto::Program& program, absl::Span<const TensorSpec> inputs,
         absl::Span<const TensorSpec> outputs) {
    for (const TensorSpec& input : inputs) sizes_[Argument::INPUT].push_back(input.byte_size());
    for (const TensorSpec& output : outputs) sizes_[Argument::OUTPUT].push_back(output.byte_size());
    for (const std::string& constant : program.constants()) {
      sizes_[Argument::CONSTANT].push_back(std::ssize(constant));
    }
    sizes_[Argument::ARENA] = {program.arena_bytes()};
    sizes_[Argument::COUNTERS] = {program.counter_bytes()};
    sizes_[Argument::STATUS] = {sizeof(uint32_t)};
  }

  absl::Status Check(const Argument& argument) const {
    const Argument::Space space = argument.space();
    RETURN_IF_ERROR(CheckRange("the space", space, 0, Argument::Space_MAX));
    // The last three spaces are one buffer each, and take no index.
    const int index = space <= Argument::CONSTANT ? argument.index() : 0;
    RETURN_IF_ERROR(CheckRange("the index", index, 0, std::ssize(sizes_[space]) - 1));
    const int64_t size = sizes_[space][index];
    RETURN_IF_ERROR(CheckRange("the offset", argument.offset(), 0, size));
    RETURN_IF_ERROR(CheckRange("the size", argument.size(), 0, size - argument.offset()));
    if (argument.written() && (space == Argument::INPUT || space == Argument::CONSTANT)) {
      return BadInput("it writes to an input or a constant");
    }
    return absl::OkStatus();
  }

 private:
  std::array<std::vector<int64_t>, Argument::Space_ARRAYSIZE> sizes_;
};

absl::Status CheckLaunch(const proto::Launch& launch, int kernels, const Spaces& spaces) {
  constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();
  RETURN_IF_ERROR(CheckRange("the kernel", launch.kernel(), 0, kernels - 1));
  RETURN_IF_ERROR(CheckRange("the block count", launch.blocks(), 1, kMaxInt));
  RETURN_IF_ERROR(CheckRange("the block size", launch.threads(), 1, Target::kMaxThreadsPerBlock));
  RETURN_IF_ERROR(CheckRange("the shared memory", launch.shared_bytes(), 0, kMaxInt));
  RETURN_IF_ERROR(CheckRange("the cluster size", launch.cluster(), 0, launch.blocks()));
  if (launch.cluster() > 1 && launch.blocks() % launch.cluster() != 0) {
    return BadInput("clusters of ", launch.cluster(), " do not divide ", launch.blocks(),
                    " blocks");
  }
  RETURN_IF_ERROR(CheckRange("the argument count", launch.arguments_size(), 0, kMaxArguments));
  for (int i = 0; i < launch.arguments_size(); ++i) {
    RETURN_IF_ERROR(Within(absl::StrCat("argument ", i), spaces.Check(launch.arguments(i))));
  }
  return absl::OkStatus();
}

absl::Status CheckOutputsAreWritten(const proto::Program& program,
                                    absl::Span<const TensorSpec> outputs) {
  std::vector<bool> written(outputs.size());
  for (const proto::Launch& launch : program.launches()) {
    for (const Argument& argument : launch.arguments()) {
      if (argument.space() == Argument::OUTPUT && argument.written()) {
        written[argument.index()] = true;
      }
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!written[i] && outputs[i].byte_size() > 0) {
      return BadInput("no launch writes output '", outputs[i].name, "'");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> ParseArch(absl::string_view target) {
  int arch = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(target, "sm_"), &arch) || arch < 80 ||
      target != absl::StrCat("sm_", arch)) {
    return BadInput("target '", target, "' is not a GPU of sm_80 or later");
  }
  return arch;
}

absl::Status ValidateProgram(const proto::Program& program) {
  RETURN_IF_ERROR(ParseArch(program.target()).status());
  ASSIGN_OR_RETURN(const std::vector<TensorSpec> inputs, InputSpecs(program));
  ASSIGN_OR_RETURN(const std::vector<TensorSpec> outputs, OutputSpecs(program));
  RETURN_IF_ERROR(CheckRange("the arena's size", program.arena_bytes(), 0, kMaxBytes));
  RETURN_IF_ERROR(CheckRange("the counters' size", program.counter_bytes(), 0, kMaxElements));
  for (const proto::Kernel& kernel : program.kernels()) {
    if (kernel.ptx().empty() || kernel.cubin().empty()) {
      return BadInput("kernel '", kernel.name(), "' has not been compiled");
    }
  }
  const Spaces spaces(program, inputs, outputs);
  for (int i = 0; i < program.launches_size(); ++i) {
    RETURN_IF_ERROR(Within(absl::StrCat("launch ", i),
                           CheckLaunch(program.launches(i), program.kernels_size(), spaces)));
  }
  if (program.has_report() && program.report().launches_size() != program.launches_size()) {
    return BadInput("the report has ", program.report().launches_size(),
                    " launches, but the program has ", program.launches_size());
  }
  return CheckOutputsAreWritten(program, outputs);
}

}  // namespace cinn_like
