// What is behind the C API's handle to a program.
#pragma once

#include <deque>
#include <string>
#include <vector>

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
