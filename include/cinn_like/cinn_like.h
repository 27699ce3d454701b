/* The C API of cinn_like: compile or load a model, and run it. docs/api.md is its manual.
 *
 * Any function may be called from any thread, and none throws. */
#ifndef CINN_LIKE_CINN_LIKE_H_
#define CINN_LIKE_CINN_LIKE_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add codes. */
typedef enum cinn_like_status {
  CINN_LIKE_OK = 0,
  /* A bad model, file, flag or tensor, or an index out of range in a run. */
  CINN_LIKE_INVALID_ARGUMENT = 1,
  CINN_LIKE_NOT_FOUND = 2,
  /* There is no GPU, or no driver. */
  CINN_LIKE_UNAVAILABLE = 3,
  /* The request is sound, but this version, device or state cannot serve it. */
  CINN_LIKE_UNSUPPORTED = 4,
  CINN_LIKE_OUT_OF_MEMORY = 5,
  CINN_LIKE_FAILED = 6,
  /* See cinn_like_set_cancel_flag. */
  CINN_LIKE_CANCELLED = 7
} cinn_like_status;

/* What went wrong in this thread's last call that failed. It is valid until the next one fails. */
const char* cinn_like_last_error(void);
/* Such as "0.1.0". */
const char* cinn_like_version(void);

/* Tensors. These numbers and layouts are DLPack's: a DLTensor may be copied into a
 * cinn_like_tensor byte for byte. */

enum { CINN_LIKE_CPU = 1, CINN_LIKE_CUDA = 2 };
enum {
  CINN_LIKE_INT = 0,
  CINN_LIKE_UINT = 1,
  CINN_LIKE_FLOAT = 2,
  CINN_LIKE_BFLOAT = 4,
  CINN_LIKE_BOOL = 6,
  CINN_LIKE_FLOAT8_E4M3FN = 10,
  CINN_LIKE_FLOAT8_E5M2 = 12,
  /* These two are our own, and have 8 bits. An element is the low half of its byte, as in
     ml_dtypes. */
  CINN_LIKE_INT4_IN_BYTE = 128,
  CINN_LIKE_UINT4_IN_BYTE = 129
};

typedef struct cinn_like_device {
  int32_t device_type;
  int32_t device_id;
} cinn_like_device;

typedef struct cinn_like_dtype {
  uint8_t code;
  uint8_t bits;
  /* Always 1. */
  uint16_t lanes;
} cinn_like_dtype;

typedef struct cinn_like_tensor {
  void* data;
  cinn_like_device device;
  int32_t ndim;
  cinn_like_dtype dtype;
  int64_t* shape;
  /* In elements, and those of a dense row-major tensor; or null. */
  int64_t* strides;
  uint64_t byte_offset;
} cinn_like_tensor;

/* Programs: a compiled model in host memory, for one or more targets. It never changes. */

typedef struct cinn_like_program cinn_like_program;

/* An input or an output. The program owns it, and later versions may add fields at its end. */
typedef struct cinn_like_spec {
  const char* name;
  cinn_like_dtype dtype;
  int32_t ndim;
  /* -1 for an extent that depends on an open dimension. */
  const int64_t* shape;
  /* Each extent in words, such as "768", "batch" or "past + 1". */
  const char* const* axes;
  /* The index of the input whose very memory a run may give to this output, or -1. The flag
   * "--in_place=OUTPUT=INPUT,..." asks for that. A run that fails leaves that input as it was. */
  int32_t in_place_of;
  /* Not 0 for an output whose shape depends on the inputs' elements. See cinn_like_run_allocating.
   */
  int32_t has_computed_shape;
} cinn_like_spec;

/* Compiles an .onnx, .pbtxt or .pb file. This needs no GPU, but NVRTC for a GPU's target and a C++
 * compiler for a CPU's. `flags` is null, or a list that ends with null, of flags of
 * `cinn_like compile` such as "--target=sm_80,sm_90,cpu". "--device=", as for a session, takes the
 * target from a device of this machine. */
cinn_like_status cinn_like_compile(const char* path, const char* const* flags,
                                   cinn_like_program** program);
/* The same for the contents of such a file. `name` is for messages, and its extension gives the
 * format. An ONNX model in memory cannot have external data. */
cinn_like_status cinn_like_compile_bytes(const char* name, const void* bytes, int64_t size,
                                         const char* const* flags, cinn_like_program** program);
/* From now on, this thread's compilations, and the loops of its runs, stop with CINN_LIKE_CANCELLED
 * soon after `*flag` is no longer 0. Another thread or a signal handler may set it. Null ends that.
 */
void cinn_like_set_cancel_flag(const volatile int32_t* flag);
/* These read and write a .cinn file. */
cinn_like_status cinn_like_load(const char* path, cinn_like_program** program);
cinn_like_status cinn_like_save(const cinn_like_program* program, const char* path);
/* The same for such a file's contents. Saving sets `*size`, and does no more if `bytes` is null. */
cinn_like_status cinn_like_load_bytes(const void* bytes, int64_t size, cinn_like_program** program);
cinn_like_status cinn_like_save_bytes(const cinn_like_program* program, void* bytes,
                                      int64_t capacity, int64_t* size);
/* Takes null too. Sessions do not need the program that they came from. */
void cinn_like_program_free(cinn_like_program* program);

int32_t cinn_like_input_count(const cinn_like_program* program);
int32_t cinn_like_output_count(const cinn_like_program* program);
/* Null if there is none of that index. */
const cinn_like_spec* cinn_like_input(const cinn_like_program* program, int32_t index);
const cinn_like_spec* cinn_like_output(const cinn_like_program* program, int32_t index);
/* The name of an ONNX input that the program lacks, because its default value is compiled in. The
 * flag "--as_inputs=NAME,..." keeps such inputs. Null if there is none of that index. */
const char* cinn_like_default_input(const cinn_like_program* program, int32_t index);
/* Something amiss with the model that did not keep it from being compiled, or null likewise. */
const char* cinn_like_warning(const cinn_like_program* program, int32_t index);

/* Sessions: a program on a device, with its weights and scratch memory. Threads may share one. Its
 * runs take turns, on the device too, whichever streams they use. */

typedef struct cinn_like_session cinn_like_session;

/* `flags` is as above, and may hold "--device=" with cuda, cuda:N, cpu, sim or auto,
 * "--dims=NAME=SIZE,..." and, for the CPU, "--threads=N". The default, auto, takes the CPU if the
 * program has code for CPUs and no GPU can run it, and otherwise the GPU.
 * With "--on_fault=trap", a fault on a GPU also fails the next synchronisation, whoever makes it,
 * and all later use of CUDA in the process, as a device-side assertion does. */
cinn_like_status cinn_like_session_create(const cinn_like_program* program,
                                          const char* const* flags, cinn_like_session** session);
/* Waits for its runs. Takes null too. No other call on the session may be under way. */
void cinn_like_session_free(cinn_like_session* session);

/* Fills in the dtype and the shape of each output, for inputs of these shapes. The caller sets each
 * output's `ndim`, and points its `shape` at that many elements. No data is touched. */
cinn_like_status cinn_like_output_shapes(cinn_like_session* session, const cinn_like_tensor* inputs,
                                         int32_t input_count, cinn_like_tensor* outputs,
                                         int32_t output_count);

/* Runs on the caller's tensors, which are in the program's order. Those on the GPU are aligned to
 * 16 bytes, and are used in order with `stream`, a cudaStream_t or CUstream; null is CUDA's legacy
 * default stream. If all are on the GPU, this only queues the run. If any is on the host, the run
 * is complete when this returns. The CPU reads inputs where they lie, and copies only outputs that
 * are not aligned to 16 bytes. */
cinn_like_status cinn_like_run(cinn_like_session* session, const cinn_like_tensor* inputs,
                               int32_t input_count, const cinn_like_tensor* outputs,
                               int32_t output_count, void* stream);

/* Gets the output of that index with its dtype and its shape, which lasts only for the call. It
 * sets `data`, and `device` unless that is the host, and returns 0 if it could. */
typedef int32_t (*cinn_like_allocator)(void* user, int32_t index, cinn_like_tensor* output);
/* cinn_like_run, but it asks for each output's memory once its shape is known. That serves any
 * model, and is the way for one whose outputs have computed shapes. */
cinn_like_status cinn_like_run_allocating(cinn_like_session* session,
                                          const cinn_like_tensor* inputs, int32_t input_count,
                                          cinn_like_allocator allocate, void* user, void* stream);

/* Reads `inputs`, fills `outputs`, and returns 0 if it could. All are on the host, and last only
 * for the call. It may not use the session. */
typedef int32_t (*cinn_like_function)(void* user, const cinn_like_tensor* inputs,
                                      int32_t input_count, const cinn_like_tensor* outputs,
                                      int32_t output_count);
/* Gives the model's `call` ops of that name their function. */
cinn_like_status cinn_like_define(cinn_like_session* session, const char* name,
                                  cinn_like_function function, void* user);

/* Whether the model has a loop whose length depends on its data, so that its runs are worth a
 * cancel flag. */
int32_t cinn_like_has_loops(const cinn_like_program* program);

/* The scratch memory that a run needs for inputs of these shapes. It may be 0. No data is touched.
 */
cinn_like_status cinn_like_workspace_bytes(cinn_like_session* session,
                                           const cinn_like_tensor* inputs, int32_t input_count,
                                           int64_t* bytes);
/* cinn_like_run on the caller's scratch memory, so that the session keeps none. It is on the
 * session's GPU, or else on the host, with any alignment and any contents. The run uses it as it
 * does an output. */
cinn_like_status cinn_like_run_with_workspace(cinn_like_session* session,
                                              const cinn_like_tensor* inputs, int32_t input_count,
                                              const cinn_like_tensor* outputs, int32_t output_count,
                                              void* stream, void* workspace,
                                              int64_t workspace_bytes);

/* Waits for the session's queued runs, and fails if any since the last call met a fault, such as an
 * index out of range. */
cinn_like_status cinn_like_wait(cinn_like_session* session);
/* The same for the faults that they have met so far, without waiting. */
cinn_like_status cinn_like_poll(cinn_like_session* session);

/* For profilers. From now on, this thread's runs on the host call `observer` with the number of
 * each launch before it starts, and with -1 after the last. Null ends that. In a model with
 * branches or loops, each part counts from 0. */
void cinn_like_set_launch_observer(void (*observer)(int32_t launch));
/* The name of one of the model's nodes that a launch computes. Null if it has none of that index.
 */
const char* cinn_like_launch_node(const cinn_like_program* program, int32_t launch, int32_t index);

/* Keeps a copy of the program until the process ends, for the custom calls of XLA whose one
 * attribute is that name. `flags` are those of its sessions. The two handlers are XLA_FFI_Handlers.
 */
cinn_like_status cinn_like_xla_register(const char* name, const cinn_like_program* program,
                                        const char* const* flags);
void* cinn_like_xla_call_on_host(void* frame);
void* cinn_like_xla_call_on_gpu(void* frame);

#ifdef __cplusplus
}
#endif

#endif
