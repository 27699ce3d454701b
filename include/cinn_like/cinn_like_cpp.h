// The C++17 API of cinn_like: the C API, with ownership and exceptions. docs/api.md is its manual.
#ifndef CINN_LIKE_CINN_LIKE_CPP_H_
#define CINN_LIKE_CINN_LIKE_CPP_H_

#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cinn_like.h"

namespace cinn_like::api {

using Tensor = cinn_like_tensor;
using Spec = cinn_like_spec;
using Flags = std::vector<std::string>;

class Error : public std::runtime_error {
 public:
  Error(cinn_like_status status, const char* message)
      : std::runtime_error(message), status_(status) {}
  cinn_like_status status() const { return status_; }

 private:
  cinn_like_status status_;
};

// Takes the DLTensor of any version of DLPack. The result points to the same data and shape.
template <typename DLTensor>
Tensor FromDLPack(const DLTensor& given) {
  static_assert(sizeof(given) == sizeof(Tensor) && sizeof(given.byte_offset) == sizeof(uint64_t));
  Tensor tensor;
  std::memcpy(&tensor, &given, sizeof(tensor));
  return tensor;
}

namespace detail {

inline void Check(cinn_like_status status) {
  if (status != CINN_LIKE_OK) throw Error(status, cinn_like_last_error());
}

inline std::vector<const char*> ListOf(const Flags& flags) {
  std::vector<const char*> list(flags.size() + 1);
  for (size_t i = 0; i < flags.size(); ++i) list[i] = flags[i].c_str();
  return list;
}

inline int32_t Count(const std::vector<Tensor>& tensors) {
  return static_cast<int32_t>(tensors.size());
}

}  // namespace detail

class Program {
 public:
  static Program Compile(const std::string& path, const Flags& flags = {}) {
    cinn_like_program* program = nullptr;
    detail::Check(cinn_like_compile(path.c_str(), detail::ListOf(flags).data(), &program));
    return Program(program);
  }
  static Program CompileBytes(const std::string& name, std::string_view bytes,
                              const Flags& flags = {}) {
    cinn_like_program* program = nullptr;
    detail::Check(cinn_like_compile_bytes(name.c_str(), bytes.data(),
                                          static_cast<int64_t>(bytes.size()),
                                          detail::ListOf(flags).data(), &program));
    return Program(program);
  }
  static Program Load(const std::string& path) {
    cinn_like_program* program = nullptr;
    detail::Check(cinn_like_load(path.c_str(), &program));
    return Program(program);
  }
  void Save(const std::string& path) const { detail::Check(cinn_like_save(get(), path.c_str())); }

  // Their pointers are valid as long as the program is.
  std::vector<Spec> inputs() const { return List(cinn_like_input); }
  std::vector<Spec> outputs() const { return List(cinn_like_output); }

  const cinn_like_program* get() const { return program_.get(); }

 private:
  explicit Program(cinn_like_program* program) : program_(program, cinn_like_program_free) {}

  std::vector<Spec> List(const Spec* (*at)(const cinn_like_program*, int32_t)) const {
    std::vector<Spec> specs;
    for (int32_t i = 0; const Spec* spec = at(get(), i); ++i) specs.push_back(*spec);
    return specs;
  }

  std::unique_ptr<cinn_like_program, void (*)(cinn_like_program*)> program_;
};

class Session {
 public:
  explicit Session(const Program& program, const Flags& flags = {})
      : session_(nullptr, cinn_like_session_free) {
    for (const Spec& output : program.outputs()) ranks_.push_back(output.ndim);
    cinn_like_session* session = nullptr;
    detail::Check(cinn_like_session_create(program.get(), detail::ListOf(flags).data(), &session));
    session_.reset(session);
  }

  std::vector<std::vector<int64_t>> OutputShapes(const std::vector<Tensor>& inputs) const {
    std::vector<std::vector<int64_t>> shapes(ranks_.size());
    std::vector<Tensor> outputs(ranks_.size());
    for (size_t i = 0; i < ranks_.size(); ++i) {
      shapes[i].resize(static_cast<size_t>(ranks_[i]));
      outputs[i].ndim = ranks_[i];
      outputs[i].shape = shapes[i].data();
    }
    detail::Check(cinn_like_output_shapes(get(), inputs.data(), detail::Count(inputs),
                                          outputs.data(), detail::Count(outputs)));
    return shapes;
  }

  void Run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
           void* stream = nullptr) const {
    detail::Check(cinn_like_run(get(), inputs.data(), detail::Count(inputs), outputs.data(),
                                detail::Count(outputs), stream));
  }

  // `allocate(index, output)` sets the `data` of each output, once its shape is known.
  template <typename Allocate>
  void RunAllocating(const std::vector<Tensor>& inputs, Allocate allocate,
                     void* stream = nullptr) const {
    struct State {
      Allocate& allocate;
      std::exception_ptr thrown;
    } state{allocate, nullptr};
    const cinn_like_allocator call = [](void* user, int32_t index, Tensor* output) -> int32_t {
      auto& given = *static_cast<State*>(user);
      try {
        given.allocate(index, *output);
      } catch (...) {
        given.thrown = std::current_exception();
      }
      return given.thrown ? 1 : 0;
    };
    const cinn_like_status status =
        cinn_like_run_allocating(get(), inputs.data(), detail::Count(inputs), call, &state, stream);
    if (state.thrown) std::rethrow_exception(state.thrown);
    detail::Check(status);
  }

  void Define(const std::string& name, cinn_like_function function, void* user = nullptr) const {
    detail::Check(cinn_like_define(get(), name.c_str(), function, user));
  }

  int64_t WorkspaceBytes(const std::vector<Tensor>& inputs) const {
    int64_t bytes = 0;
    detail::Check(cinn_like_workspace_bytes(get(), inputs.data(), detail::Count(inputs), &bytes));
    return bytes;
  }
  void RunWithWorkspace(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                        void* stream, void* workspace, int64_t workspace_bytes) const {
    detail::Check(cinn_like_run_with_workspace(get(), inputs.data(), detail::Count(inputs),
                                               outputs.data(), detail::Count(outputs), stream,
                                               workspace, workspace_bytes));
  }

  void Wait() const { detail::Check(cinn_like_wait(get())); }
  void Poll() const { detail::Check(cinn_like_poll(get())); }

  cinn_like_session* get() const { return session_.get(); }

 private:
  std::unique_ptr<cinn_like_session, void (*)(cinn_like_session*)> session_;
  std::vector<int32_t> ranks_;
};

}  // namespace cinn_like::api

#endif
