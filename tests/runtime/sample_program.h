// A small valid program, for tests to run, store or damage.
#pragma once

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "proto/program.pb.h"

namespace cinn_like {

// y = x + c + c, by way of the arena. The constant c is the floats 1 and 2.
inline proto::Program SampleProgram() {
  proto::Program program;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"pb(
        target: "sm_90"
        inputs { name: "x" dtype: "float32" shape: 2 }
        outputs { name: "y" dtype: "float32" shape: 2 }
        constants: "\0\0\x80\x3f\0\0\0\x40"
        arena_bytes: 264
        counter_bytes: 4
        faults: "a value is negative"
        kernels { name: "add" ptx: "ptx" cubin: "\177ELF" }
        launches {
          blocks: 1
          threads: 2
          arguments { space: INPUT size: 8 }
          arguments { space: CONSTANT size: 8 }
          arguments { space: ARENA offset: 256 size: 8 written: true }
          arguments { space: STATUS size: 4 written: true }
          arguments { space: COUNTERS size: 4 written: true }
        }
        launches {
          blocks: 1
          threads: 2
          arguments { space: ARENA offset: 256 size: 8 }
          arguments { space: CONSTANT size: 8 }
          arguments { space: OUTPUT size: 8 written: true }
          arguments { space: STATUS size: 4 written: true }
          arguments { space: COUNTERS size: 4 written: true }
        }
      )pb",
      &program));
  return program;
}

}  // namespace cinn_like
