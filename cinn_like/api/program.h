// What is behind the C API's handle to a program.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "include/cinn_like/cinn_like.h"
#include "runtime/program/program.h"

struct cinn_like_program {
  // Holds what a cinn_like_spec points to, so it never moves.
  struct Spec {
    Spec(const cinn_like::proto::Program& code, const cinn_like::proto::TensorSpec& declared);
    Spec(const Spec&) = delete;
    Spec& operator=(const Spec&) = delete;

    std::vector<int64_t> shape;
    std::vector<std::string> axes;
    std::vector<const char*> axis_pointers;
    cinn_like_spec exposed;
  };

  explicit cinn_like_program(std::vector<cinn_like::Program> compiled);

  // One for each target.
  const std::vector<cinn_like::Program> programs;
  std::deque<Spec> inputs;
  std::deque<Spec> outputs;
};

namespace cinn_like::boundary {

// Sets `*program` to what `read` gives, or to null. `path` only needs to be there.
using ProgramSource = absl::FunctionRef<absl::StatusOr<std::vector<Program>>()>;
cinn_like_status MakeProgram(const char* path, cinn_like_program** program, ProgramSource read);

}  // namespace cinn_like::boundary
