// Runs a faulty kernel beside one that differs from it in one place and is correct.
#pragma once

#include "absl/strings/str_replace.h"
#include "tests/runtime/sim/rig.h"

namespace cinn_like {

struct Twins {
  // The kernel's body, with a "?" where the two differ.
  const char* body;
  const char* faulty;
  const char* correct;
  const char* message;
  int threads = 32;
  int blocks = 1;
};

inline void ExpectOnlyTheFaultyTwinFails(const Twins& twins) {
  const auto run = [&](const char* part) {
    return Rig({.instruction_limit = 100000})
        .RunBody(absl::StrReplaceAll(twins.body, {{"?", part}}), twins.threads, twins.blocks);
  };
  EXPECT_THAT(run(twins.faulty), FailsWith(twins.message)) << twins.body;
  EXPECT_THAT(run(twins.correct), Succeeds()) << twins.body;
}

}  // namespace cinn_like
