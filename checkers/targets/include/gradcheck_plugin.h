/* The interface between gradcheck and native kernels. C99; also usable from C++.
 *
 * A plugin defines gradcheck_get_plugin(). A kernel named after a catalogue op gets that op's inputs
 * in the order of its signature and all of its attributes, and is compared with the reference. */
#ifndef GRADCHECK_PLUGIN_H
#define GRADCHECK_PLUGIN_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Version 2 adds the traits below. It changes no structure, so plugins of version 1 still load. */
#define GRADCHECK_ABI_VERSION 2
#define GRADCHECK_MAX_RANK 16
#define GRADCHECK_MAX_OUTPUTS 8
#define GRADCHECK_MAX_SAVED 16

/* Dtypes, which are also the bits of gradcheck_kernel.dtypes. A bool is one byte. */
enum {
  GRADCHECK_FLOAT64 = 1,
  GRADCHECK_FLOAT32 = 2,
  GRADCHECK_FLOAT16 = 4,
  GRADCHECK_BFLOAT16 = 8,
  GRADCHECK_INT32 = 16,
  GRADCHECK_INT64 = 32,
  GRADCHECK_BOOL = 64,
  GRADCHECK_INT8 = 128,
  GRADCHECK_UINT8 = 256,
  GRADCHECK_INT16 = 512,
  GRADCHECK_UINT32 = 1024
};

/* What a kernel returns. */
enum {
  GRADCHECK_OK = 0,
  GRADCHECK_REJECTED = 1,   /* The input is bad, as an index out of range is. */
  GRADCHECK_UNSUPPORTED = 2 /* The input is good, but this kernel does not cover it. */
};

/* What a kernel promises for an index outside [0, size). Rejecting it is always allowed. */
enum {
  GRADCHECK_INDEX_REJECT = 0,
  GRADCHECK_INDEX_WRAP = 1, /* -size to -1 count from the end; the rest are rejected. */
  GRADCHECK_INDEX_CLAMP = 2,
  GRADCHECK_INDEX_DROP = 3,     /* Reads give zeros, and writes are skipped. */
  GRADCHECK_INDEX_UNCHECKED = 4 /* The caller's duty: no bad index is tried. */
};

/* Contiguous and row-major. */
typedef struct gradcheck_tensor {
  const char* name;
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[GRADCHECK_MAX_RANK];
  int64_t size; /* The number of elements. */
} gradcheck_tensor;

typedef struct gradcheck_attr {
  const char* name;
  const char* text;        /* Null unless it is a string. */
  double number;           /* 0 unless it is a number or a bool. */
  const int64_t* integers; /* One for an integer or a bool; a list, flattened; none for null. */
  int64_t count;           /* A null inside a list reads as INT64_MIN. */
} gradcheck_attr;

typedef struct gradcheck_call {
  const gradcheck_tensor* inputs;
  int32_t input_count;
  const gradcheck_attr* attrs;
  int32_t attr_count;
  /* forward writes every element: the memory holds no zeros. backward may read them. */
  gradcheck_tensor* outputs;
  int32_t output_count;
  /* For backward: one dy for each output, and one gradient for each input, of which it writes
   * every element, or adds to it if its traits say so. `data` is null for integers and for gradients that are
   * not wanted. */
  const gradcheck_tensor* dys;
  gradcheck_tensor* grads;
  const char* error; /* Why the kernel did not return GRADCHECK_OK. */
} gradcheck_call;

typedef int (*gradcheck_function)(gradcheck_call* call);

typedef struct gradcheck_kernel {
  const char* name;
  gradcheck_function forward;
  gradcheck_function backward; /* May be null. */
  uint32_t dtypes;
  int32_t index_policy;
  /* Only for an op outside the catalogue: sets output_count, and each output's dtype, rank and
   * shape. If it is null, there is one output like the first input. */
  gradcheck_function describe_outputs;
} gradcheck_kernel;

typedef struct gradcheck_plugin {
  int32_t abi_version; /* GRADCHECK_ABI_VERSION */
  const char* version; /* The plugin's own, for reports. May be null. */
  const gradcheck_kernel* kernels;
  int32_t kernel_count;
} gradcheck_plugin;

#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
const gradcheck_plugin*
gradcheck_get_plugin(void);

/* Defines gradcheck_get_plugin() from an array of kernels. */
#define GRADCHECK_PLUGIN(kernels)                                                    \
  const gradcheck_plugin* gradcheck_get_plugin(void) {                               \
    static const gradcheck_plugin plugin = {GRADCHECK_ABI_VERSION, NULL, (kernels),  \
                                            sizeof(kernels) / sizeof((kernels)[0])}; \
    return &plugin;                                                                  \
  }

/* The bits of gradcheck_traits.flags. */
enum {
  /* backward reads what forward kept with gradcheck_save(), so it never runs without forward. */
  GRADCHECK_SAVES_STATE = 1,
  /* backward adds into its gradients. They arrive as zeros, and with other values to check that. */
  GRADCHECK_ADDS_GRADIENTS = 2,
  /* abort(), as from a failed assert(), is how it rejects an input. */
  GRADCHECK_ABORTS_TO_REJECT = 4,
  /* These should give the same gradient, and are checked: */
  GRADCHECK_WAY_TWICE = 8,        /* a second backward after one forward, */
  GRADCHECK_WAY_INTERLEAVED = 16, /* two calls of forward before their two of backward, */
  GRADCHECK_WAY_ALIAS = 32,       /* and one buffer for two inputs. */
  /* backward writes the gradient of every float input, so none has null for its data. */
  GRADCHECK_WRITES_ALL_GRADIENTS = 64
};

/* How one kernel is really written. Optional. */
typedef struct gradcheck_traits {
  const char* kernel; /* Its name. */
  uint32_t flags;
  uint32_t alignment; /* Of every buffer, in bytes: a power of two up to 4096, or 0 for an element's size. */
  /* Called once after each forward, when no backward will follow, to free what it took itself. May be null.
   */
  gradcheck_function release;
  /* Forward mode, for `--ways forward`. It runs after forward, and is backward with the roles swapped: it
   * reads a tangent for each float input in `grads`, and writes one for each float output in `dys`. May be
   * null. */
  gradcheck_function jvp;
} gradcheck_traits;

typedef struct gradcheck_traits_list {
  const gradcheck_traits* traits;
  int32_t count;
} gradcheck_traits_list;

#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
const gradcheck_traits_list*
gradcheck_get_traits(void);

/* Defines gradcheck_get_traits() from an array of traits. */
#define GRADCHECK_TRAITS(traits)                                                                \
  const gradcheck_traits_list* gradcheck_get_traits(void) {                                     \
    static const gradcheck_traits_list list = {(traits), sizeof(traits) / sizeof((traits)[0])}; \
    return &list;                                                                               \
  }

/* What a gradcheck_call is the first member of. Use the two functions below. */
typedef struct gradcheck_call_state {
  gradcheck_call call;
  void* (*allocate)(struct gradcheck_call_state* state, size_t bytes);
  void* owner;
  void* saved[GRADCHECK_MAX_SAVED];
} gradcheck_call_state;

/* For forward: memory that lasts until the call is released, guarded and aligned like a tensor's. It holds no
 * zeros. Null unless the slot is in [0, GRADCHECK_MAX_SAVED). */
static inline void* gradcheck_save(gradcheck_call* call, int slot, size_t bytes) {
  gradcheck_call_state* state = (gradcheck_call_state*)call;
  if (slot < 0 || slot >= GRADCHECK_MAX_SAVED) return NULL;
  state->saved[slot] = state->allocate(state, bytes);
  return state->saved[slot];
}

/* For backward and release: what forward saved in the slot, or null. */
static inline void* gradcheck_saved(const gradcheck_call* call, int slot) {
  return slot >= 0 && slot < GRADCHECK_MAX_SAVED ? ((const gradcheck_call_state*)call)->saved[slot] : NULL;
}

static inline int gradcheck_reject(gradcheck_call* call, const char* why) {
  call->error = why;
  return GRADCHECK_REJECTED;
}

static inline int gradcheck_unsupported(gradcheck_call* call, const char* why) {
  call->error = why;
  return GRADCHECK_UNSUPPORTED;
}

/* Null if there is no such attribute. */
static inline const gradcheck_attr* gradcheck_find_attr(const gradcheck_call* call, const char* name) {
  for (int32_t i = 0; i < call->attr_count; ++i) {
    if (strcmp(call->attrs[i].name, name) == 0) return &call->attrs[i];
  }
  return NULL;
}

static inline int64_t gradcheck_int_attr(const gradcheck_call* call, const char* name, int64_t otherwise) {
  const gradcheck_attr* attr = gradcheck_find_attr(call, name);
  return attr != NULL && attr->count == 1 ? attr->integers[0] : otherwise;
}

#ifdef __cplusplus
}
#endif
/* With `-DGRADCHECK_WIDE -include gradcheck_plugin.h`, float32 source builds in float64, for `--wide`. */
#ifdef GRADCHECK_WIDE
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tgmath.h>
#undef I
#define float double
#define GRADCHECK_FLOAT32 GRADCHECK_FLOAT64
#define expf(...) (exp)(__VA_ARGS__)
#define exp2f(...) (exp2)(__VA_ARGS__)
#define expm1f(...) (expm1)(__VA_ARGS__)
#define logf(...) (log)(__VA_ARGS__)
#define log2f(...) (log2)(__VA_ARGS__)
#define log10f(...) (log10)(__VA_ARGS__)
#define log1pf(...) (log1p)(__VA_ARGS__)
#define sqrtf(...) (sqrt)(__VA_ARGS__)
#define cbrtf(...) (cbrt)(__VA_ARGS__)
#define powf(...) (pow)(__VA_ARGS__)
#define sinf(...) (sin)(__VA_ARGS__)
#define cosf(...) (cos)(__VA_ARGS__)
#define tanf(...) (tan)(__VA_ARGS__)
#define asinf(...) (asin)(__VA_ARGS__)
#define acosf(...) (acos)(__VA_ARGS__)
#define atanf(...) (atan)(__VA_ARGS__)
#define atan2f(...) (atan2)(__VA_ARGS__)
#define sinhf(...) (sinh)(__VA_ARGS__)
#define coshf(...) (cosh)(__VA_ARGS__)
#define tanhf(...) (tanh)(__VA_ARGS__)
#define asinhf(...) (asinh)(__VA_ARGS__)
#define acoshf(...) (acosh)(__VA_ARGS__)
#define atanhf(...) (atanh)(__VA_ARGS__)
#define erff(...) (erf)(__VA_ARGS__)
#define erfcf(...) (erfc)(__VA_ARGS__)
#define lgammaf(...) (lgamma)(__VA_ARGS__)
#define tgammaf(...) (tgamma)(__VA_ARGS__)
#define fabsf(...) (fabs)(__VA_ARGS__)
#define fmaxf(...) (fmax)(__VA_ARGS__)
#define fminf(...) (fmin)(__VA_ARGS__)
#define fmaf(...) (fma)(__VA_ARGS__)
#define fmodf(...) (fmod)(__VA_ARGS__)
#define floorf(...) (floor)(__VA_ARGS__)
#define ceilf(...) (ceil)(__VA_ARGS__)
#define roundf(...) (round)(__VA_ARGS__)
#define rintf(...) (rint)(__VA_ARGS__)
#define truncf(...) (trunc)(__VA_ARGS__)
#define hypotf(...) (hypot)(__VA_ARGS__)
#define copysignf(...) (copysign)(__VA_ARGS__)
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
