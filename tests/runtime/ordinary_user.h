// Permissions mean nothing to root, as whom the tests may run.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>

#include "tests/runtime/scratch.h"

namespace cinn_like {

inline constexpr uid_t kNobody = 65534;

// Runs `test` in a child process that owns `folder` and is not root.
inline bool SucceedsAsAnOrdinaryUser(const ScratchFolder& folder,
                                     const std::function<void()>& test) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    if (geteuid() == 0 &&
        (chown(folder.path().c_str(), kNobody, kNobody) != 0 || setuid(kNobody) != 0)) {
      _exit(2);
    }
    test();
    std::fflush(stdout);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace cinn_like
