// Makes a fork safe while other threads are in the library. The child has only the forking thread,
// so whatever another had locked or half done would stay so: a session, a table, a static variable
// in the making, or something within NVRTC or the loader. A fork therefore waits until every other
// thread is outside the library, or at a point where it has nothing of the kind.
#pragma once

#include <cstdint>

namespace cinn_like {

// While one exists, a fork by another thread waits. They nest.
class ForkDeferred {
 public:
  ForkDeferred();
  ForkDeferred(const ForkDeferred&) = delete;
  ForkDeferred& operator=(const ForkDeferred&) = delete;
  ~ForkDeferred();
};

// Suspends all of this thread's ForkDeferred, as around a wait for another thread or process. The
// thread must hold no lock that a child would need.
class ForkAllowed {
 public:
  ForkAllowed();
  ForkAllowed(const ForkAllowed&) = delete;
  ForkAllowed& operator=(const ForkAllowed&) = delete;
  ~ForkAllowed();

 private:
  const int depth_;
};

// A moment of ForkAllowed, which costs almost nothing unless a fork is waiting.
void YieldToFork();

// A fork prepares libraries in the reverse of the order in which they registered. This makes it
// wait for our threads before it takes the locks of any library that has registered by now.
void WaitFirstAtFork();

// Greater in a child than in its parent.
uint64_t ForkGeneration();

// Whether this process comes of a fork that could not wait, so that the library may hang in it.
bool ForkedInMidCall();

}  // namespace cinn_like
