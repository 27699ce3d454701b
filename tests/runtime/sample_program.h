// Small valid programs, for tests to run, store or damage.
#pragma once

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "runtime/program/program.h"
#include "runtime/program/size_writer.h"

namespace cinn_like {

inline void Merge(const std::string& text, google::protobuf::Message& message) {
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(text, &message));
}

// y = x + c + c, by way of the arena. The constant c is the floats 1 and 2.
inline Program SampleProgram() {
  Program program;
  program.constants.emplace_back(Tensor::FromDoubles(kF32, {2}, {1, 2}));
  Merge(R"pb(
          target: "sm_90"
          inputs {
            name: "x"
            dtype: "float32"
            shape { constant: 2 }
          }
          outputs {
            name: "y"
            dtype: "float32"
            shape { constant: 2 }
          }
          arena { bytes { constant: 264 } }
          counter_bytes { constant: 4 }
          faults: "a value is negative"
          kernels { name: "add" ptx: "ptx" binary: "\177ELF" }
          steps {
            variants {
              blocks { constant: 1 }
              threads: 2
              arguments {
                space: INPUT
                size { constant: 8 }
              }
              arguments {
                space: CONSTANT
                size { constant: 8 }
              }
              arguments {
                space: ARENA
                offset { constant: 256 }
                size { constant: 8 }
                written: true
              }
              arguments {
                space: STATUS
                size { constant: 4 }
                written: true
              }
              arguments {
                space: COUNTERS
                size { constant: 4 }
                written: true
              }
            }
          }
          steps {
            variants {
              blocks { constant: 1 }
              threads: 2
              arguments {
                space: ARENA
                offset { constant: 256 }
                size { constant: 8 }
              }
              arguments {
                space: CONSTANT
                size { constant: 8 }
              }
              arguments {
                space: OUTPUT
                size { constant: 8 }
                written: true
              }
              arguments {
                space: STATUS
                size { constant: 4 }
                written: true
              }
              arguments {
                space: COUNTERS
                size { constant: 4 }
                written: true
              }
            }
          }
        )pb",
        program.code);
  return program;
}

// y = x + x + x for n floats, by way of the arena. Its kernel takes the same five pointers and then
// n, and has a thread for each element: four to a block if 4 divides n, and otherwise one.
inline Program OpenProgram() {
  using proto::Argument;
  Program program = SampleProgram();
  program.constants.clear();
  proto::Program& code = program.code;
  SizeWriter size(&code);
  const Expr n = Expr::Symbol("n", {0, 1000}, 1, 8);
  *code.mutable_inputs(0)->mutable_shape(0) = *code.mutable_outputs(0)->mutable_shape(0) = size(n);
  *code.mutable_arena(0)->mutable_bytes() = size(4 * n + 256);
  for (proto::Step& step : *code.mutable_steps()) {
    proto::Launch& wide = *step.mutable_variants(0);
    wide.mutable_arguments(1)->set_space(Argument::INPUT);
    for (int i = 0; i < 3; ++i) *wide.mutable_arguments(i)->mutable_size() = size(4 * n);
    wide.add_arguments()->set_space(Argument::VALUE);
    *wide.mutable_arguments(5)->mutable_value() = size(n);
    proto::Launch& narrow = *step.add_variants() = wide;
    *wide.add_conditions() = size(-(n % 4));
    *wide.mutable_blocks() = size(n / 4);
    wide.set_threads(4);
    *narrow.mutable_blocks() = size(n);
    narrow.set_threads(1);
  }
  return program;
}

}  // namespace cinn_like
