// Runs one model again and again from four threads through the C API, at ever new sizes and
// addresses. It fails if a size ever gives other bits, or if the process's memory grows.
//
//     soak MODEL cpu|cuda RUNS LARGEST_SIZE
//
// The model's tensors are float32, and all of its open axes have one size.
#include <cinn_like/cinn_like_cpp.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <deque>
#include <fstream>
#include <functional>
#include <future>
#include <optional>
#include <random>

#include "runtime/cuda/api.h"

namespace cinn_like {
namespace {

constexpr int kThreads = 4;
// Memory is measured after each. The first fills what is filled once.
constexpr int kRounds = 10;
constexpr int64_t kAlignment = 16;
constexpr int64_t kPlaces = 1024;
// What the heap's own lists and the sizes at the end of a round may account for.
constexpr int64_t kHeapSlackKiB = 64;
#if defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif
// Two huge pages. A sanitizer holds on to what is freed.
constexpr int64_t kResidentSlackKiB = SANITIZED ? INT64_MAX : 4096;

// The memory of one tensor, with room to move it about.
class Room {
 public:
  Room(const cuda::Api* gpu, int64_t bytes) : gpu_(gpu), host_(bytes + kPlaces * kAlignment) {
    if (gpu_ != nullptr) Check(gpu_->MemAlloc(&device_, host_.size()));
  }
  Room(const Room&) = delete;
  ~Room() {
    if (gpu_ != nullptr) gpu_->MemFree(device_);
  }

  // The result is where a run finds them.
  void* Put(int64_t place, std::string_view bytes) {
    offset_ = place * kAlignment;
    contents_ = {&host_[offset_], bytes.copy(&host_[offset_], bytes.size())};
    if (gpu_ == nullptr) return &host_[offset_];
    Check(gpu_->MemcpyHtoDAsync(device_ + offset_, contents_.data(), contents_.size(), nullptr));
    return reinterpret_cast<void*>(device_ + offset_);
  }
  std::string_view Get() {
    if (gpu_ == nullptr) return contents_;
    Check(gpu_->MemcpyDtoHAsync(&host_[offset_], device_ + offset_, contents_.size(), nullptr));
    Check(gpu_->StreamSynchronize(nullptr));
    return contents_;
  }

 private:
  void Check(CUresult result) const {
    if (const absl::Status status = gpu_->Check(result, "moving a tensor"); !status.ok())
      throw std::runtime_error(std::string(status.message()));
  }

  const cuda::Api* gpu_;
  std::vector<char> host_;
  CUdeviceptr device_ = 0;
  int64_t offset_ = 0;
  std::string_view contents_;
};

std::vector<int64_t> ShapeOf(const api::Spec& spec, int64_t size) {
  std::vector<int64_t> shape(spec.shape, spec.shape + spec.ndim);
  std::ranges::replace(shape, -1, size);
  return shape;
}

int64_t BytesOf(const api::Spec& spec, int64_t size) {
  int64_t bytes = sizeof(float);
  for (const int64_t extent : ShapeOf(spec, size)) bytes *= extent;
  return bytes;
}

class Soak {
 public:
  Soak(const std::string& model, const std::string& device, int64_t largest)
      : flags_{"--device=" + device},
        program_(api::Program::Compile(model, flags_)),
        specs_(program_.inputs()),
        input_count_(specs_.size()),
        largest_(largest),
        hashes_(largest + 1) {
    for (const api::Spec& output : program_.outputs()) specs_.push_back(output);
    if (device == "cuda") {
      gpu_ = cuda::Api::Open("libcuda.so.1").value();
      gpu_->DevicePrimaryCtxRetain(&context_, 0);
      gpu_->CtxPushCurrent(context_);
    }
    std::mt19937 random(1);
    for (const api::Spec& spec : specs_) {
      while (std::ssize(values_) < BytesOf(spec, largest) / 4)
        values_.push_back(std::normal_distribution<float>()(random));
      for (auto& rooms : rooms_)
        rooms.emplace_back(gpu_ ? &*gpu_ : nullptr, BytesOf(spec, largest));
    }
    for (auto& session : sessions_) session.emplace(program_, flags_);
  }
  ~Soak() {
    for (auto& rooms : rooms_) rooms.clear();
    if (gpu_) gpu_->DevicePrimaryCtxRelease(0);
  }

  // Each round adds sizes that none before it had, so a cache without a bound would show.
  void RunRound(int round, int64_t runs) {
    sessions_.back().emplace(program_, flags_);
    std::vector<std::future<void>> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.push_back(std::async(std::launch::async, [=, this] {
        if (gpu_) gpu_->CtxPushCurrent(context_);
        std::mt19937 random(round * kThreads + thread);
        // Buffers grow to fit the largest.
        int64_t size = largest_;
        for (int64_t run = 0; run < runs / kThreads; ++run) {
          RunOnce(thread, size, random);
          if (random() % 3 == 0) size = random() % (largest_ * round / kRounds + 1);
        }
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
  }

  int64_t sizes_seen() const {
    return std::ranges::count_if(hashes_, [](size_t hash) { return hash != 0; });
  }

 private:
  void RunOnce(int thread, int64_t size, std::mt19937& random) {
    std::vector<std::vector<int64_t>> shapes;
    std::vector<api::Tensor> inputs, outputs;
    for (size_t i = 0; i < specs_.size(); ++i) {
      // Outputs start with these values too, so one that is not written is not right by chance.
      const std::string_view bytes(reinterpret_cast<const char*>(values_.data()),
                                   BytesOf(specs_[i], size));
      (i < input_count_ ? inputs : outputs)
          .push_back({rooms_[thread][i].Put(random() % kPlaces, bytes),
                      {gpu_ ? CINN_LIKE_CUDA : CINN_LIKE_CPU, 0},
                      specs_[i].ndim,
                      {CINN_LIKE_FLOAT, 32, 1},
                      shapes.emplace_back(ShapeOf(specs_[i], size)).data()});
    }
    sessions_[std::max(thread - 1, 0)]->Run(inputs, outputs);
    size_t hash = 0, earlier = 0;
    for (size_t i = input_count_; i < specs_.size(); ++i)
      hash = 31 * hash + std::hash<std::string_view>()(rooms_[thread][i].Get());
    if (!hashes_[size].compare_exchange_strong(earlier, hash) && earlier != hash)
      throw std::runtime_error("the size " + std::to_string(size) + " gave other bits than before");
  }

  const api::Flags flags_;
  const api::Program program_;
  // The inputs', and then the outputs'.
  std::vector<api::Spec> specs_;
  const size_t input_count_;
  const int64_t largest_;
  std::vector<float> values_;
  // Of the outputs at each size; 0 before its first run.
  std::vector<std::atomic<size_t>> hashes_;
  std::optional<cuda::Api> gpu_;
  CUcontext context_ = nullptr;
  std::deque<Room> rooms_[kThreads];
  // Two threads share the first. The last is made anew for each round.
  std::array<std::optional<api::Session>, kThreads - 1> sessions_;
};

struct Usage {
  static Usage Now() {
    // What the heap holds in reserve depends on how the threads happened to meet.
    malloc_trim(0);
    const struct mallinfo2 heap = mallinfo2();
    int64_t mapped = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> mapped >> resident;
    return {static_cast<int64_t>(heap.uordblks + heap.hblkhd) / 1024,
            resident * getpagesize() / 1024};
  }

  int64_t heap_kib;
  int64_t resident_kib;
};

int Main(const std::vector<std::string>& words) {
  if (words.size() != 4) throw std::runtime_error("usage: soak MODEL cpu|cuda RUNS LARGEST_SIZE");
  Soak soak(words[0], words[1], std::stoll(words[3]));
  const int64_t runs = std::stoll(words[2]) / kRounds;
  std::printf("| runs | sizes | heap, KiB | resident, KiB |\n|---|---|---|---|\n");
  Usage first = {}, last = {};
  for (int round = 1; round <= kRounds; ++round) {
    soak.RunRound(round, runs);
    last = Usage::Now();
    if (round == 1) first = last;
    std::printf("| %ld | %ld | %ld | %ld |\n", round * runs, soak.sizes_seen(), last.heap_kib,
                last.resident_kib);
  }
  if (last.heap_kib - first.heap_kib > kHeapSlackKiB ||
      last.resident_kib - first.resident_kib > kResidentSlackKiB) {
    throw std::runtime_error("memory has grown");
  }
  return 0;
}

}  // namespace
}  // namespace cinn_like

int main(int argc, char** argv) try {
  return cinn_like::Main({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "soak: %s\n", error.what());
  return 1;
}
