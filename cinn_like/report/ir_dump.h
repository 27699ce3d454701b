// What --dump_ir writes: the compiler's forms as text, a numbered file after each pass.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "cinn_like/generate/kernel_set.h"

namespace cinn_like {

// Each file is written at once, so that it is there even if a later pass fails.
class IrDump {
 public:
  // With an empty `folder`, it does nothing.
  explicit IrDump(std::string folder) : folder_(std::move(folder)) {}

  void AfterPass(absl::string_view pass, const Graph& graph);
  // The graph that fusion got, and then the groups after each of its passes.
  void Fusion(const Graph& graph, const Policy& policy, const Plan& plan);
  // A folder for each distinct kernel, named after the first launch that has it.
  absl::Status Kernels(const Plan& plan, const std::vector<BuiltStep>& steps,
                       const KernelSet& kernels) const;

  // The first failure to write.
  const absl::Status& status() const { return status_; }

 private:
  void Write(absl::string_view pass, const std::string& text);

  std::string folder_;
  int files_ = 0;
  absl::Status status_;
};

}  // namespace cinn_like
