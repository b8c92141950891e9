/* A lookup whose backward pass multiplies an int32 row by the width in 32 bits. It is right as it stands;
 * -DFAULT plants the fault. The fault needs row * width >= 2^31, so a table of over 2^31 entries, of which
 * the kernel touches a few pages. */
#include <gradcheck_plugin.h>

enum { TABLE, ROWS };

static int describe(gradcheck_call* call) {
  gradcheck_tensor* y = &call->outputs[0];
  call->output_count = 1;
  y->dtype = call->inputs[TABLE].dtype, y->rank = 2;
  y->shape[0] = call->inputs[ROWS].size, y->shape[1] = call->inputs[TABLE].shape[1];
  return GRADCHECK_OK;
}

static int run(gradcheck_call* call, int backward) {
  const gradcheck_tensor* in = call->inputs;
  const int32_t* rows = in[ROWS].data;
  const int32_t width = (int32_t)in[TABLE].shape[1];
  for (int64_t i = 0; i < in[ROWS].size; ++i) {
    if (rows[i] < 0 || rows[i] >= in[TABLE].shape[0]) return gradcheck_reject(call, "no such row");
    int64_t start = (int64_t)rows[i] * width;
#ifdef FAULT
    if (backward) start = rows[i] * width;
#endif
    for (int64_t j = 0; j < width; ++j) {
      if (backward)
        ((double*)call->grads[TABLE].data)[start + j] += ((double*)call->dys[0].data)[i * width + j];
      else
        ((double*)call->outputs[0].data)[i * width + j] = ((double*)in[TABLE].data)[start + j];
    }
  }
  return GRADCHECK_OK;
}
static int forward(gradcheck_call* call) { return run(call, 0); }
static int backward(gradcheck_call* call) { return run(call, 1); }

static const gradcheck_kernel kernels[] = {
    {"row_offset", forward, backward, GRADCHECK_FLOAT64 | GRADCHECK_INT32, GRADCHECK_INDEX_REJECT, describe}};
GRADCHECK_PLUGIN(kernels)
static const gradcheck_traits traits[] = {{"row_offset", GRADCHECK_ADDS_GRADIENTS, 0, NULL, NULL}};
GRADCHECK_TRAITS(traits)
