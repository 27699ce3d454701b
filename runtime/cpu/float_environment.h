// The floating-point state in which kernels run.
#pragma once

#include <cfenv>

namespace cinn_like {

// While it lives, the thread rounds to nearest, keeps subnormal numbers and traps on nothing.
// Afterwards its modes and flags are what they were.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

}  // namespace cinn_like
