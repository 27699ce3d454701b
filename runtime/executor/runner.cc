#include "runtime/executor/runner.h"

#include <utility>

#include "runtime/executor/executor.h"
#include "runtime/executor/flow_runner.h"
#include "runtime/program/program.h"

namespace cinn_like {

absl::StatusOr<std::unique_ptr<Runner>> Runner::Open(const Program& program, Driver* driver,
                                                     NamedSizes fixed, int reserved_sms) {
  if (program.code.has_flow()) return OpenFlow(program, driver, std::move(fixed), reserved_sms);
  return Executor::Create(program, driver, std::move(fixed), reserved_sms);
}

absl::Status Runner::Define(const std::string& name, Function /*function*/) {
  return absl::NotFoundError(absl::StrCat("the model calls no function '", name, "'"));
}

absl::Status Runner::RunInto(absl::Span<const TensorView> inputs, OutputSource outputs,
                             void* stream) {
  ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs, OutputsFor(inputs));
  std::vector<TensorView> views;
  for (int i = 0; i < specs.size(); ++i) {
    ASSIGN_OR_RETURN(views.emplace_back(), outputs(i, specs[i]));
  }
  return RunOn(inputs, views, stream);
}

absl::StatusOr<Sizes> SizesForViews(const proto::Program& program,
                                    absl::Span<const TensorView> inputs, const NamedSizes& fixed) {
  if (inputs.size() != program.inputs_size()) {
    return BadInput("the model has ", program.inputs_size(), " inputs, but ", inputs.size(),
                    " are given");
  }
  std::vector<TensorSpec> given;
  for (const TensorView& input : inputs)
    given.push_back({"", input.dtype, {input.shape.begin(), input.shape.end()}});
  return SizesForShapes(program, given, fixed);
}

}  // namespace cinn_like
