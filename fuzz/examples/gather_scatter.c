/* gather and scatter_nd as a gradcheck plugin, in float64 with int64 indices.
 *
 *   cc -shared -fPIC gather_scatter.c -o libkernels.so
 *   gradcheck check --target plugin:./libkernels.so --op gather --op scatter_nd
 */
#include <gradcheck_plugin.h>

static int64_t product(const int64_t* sizes, int64_t first, int64_t last) {
  int64_t count = 1;
  for (int64_t axis = first; axis < last; ++axis) count *= sizes[axis];
  return count;
}

/* Adds between x and y: into y for the forward pass, and into x for the backward pass. */
static int gather_rows(gradcheck_call* call, double* x, double* y, int backward) {
  const gradcheck_tensor* table = &call->inputs[0];
  const int64_t* indices = call->inputs[1].data;
  const int64_t count = call->inputs[1].size;
  int64_t axis = gradcheck_int_attr(call, "axis", 0);
  if (gradcheck_int_attr(call, "batch_dims", 0) != 0) return gradcheck_unsupported(call, "no batch_dims");
  if (axis < 0) axis += table->rank;
  const int64_t rows = table->shape[axis];
  const int64_t blocks = product(table->shape, 0, axis);
  const int64_t width = product(table->shape, axis + 1, table->rank);

  for (int64_t k = 0; k < count; ++k) {
    if (indices[k] < 0 || indices[k] >= rows) return gradcheck_reject(call, "an index is out of range");
  }
  memset(backward ? x : y, 0, sizeof(double) * (backward ? table->size : call->outputs[0].size));
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t k = 0; k < count; ++k) {
      double* row = x + (block * rows + indices[k]) * width;
      double* slice = y + (block * count + k) * width;
      for (int64_t j = 0; j < width; ++j) (backward ? row : slice)[j] += (backward ? slice : row)[j];
    }
  }
  return GRADCHECK_OK;
}

static int gather(gradcheck_call* call) {
  return gather_rows(call, call->inputs[0].data, call->outputs[0].data, 0);
}
static int gather_backward(gradcheck_call* call) {
  return gather_rows(call, call->grads[0].data, call->dys[0].data, 1);
}

static int scatter_rows(gradcheck_call* call, double* updates, double* y, int backward) {
  const gradcheck_tensor* indices = &call->inputs[0];
  const gradcheck_tensor* result = &call->outputs[0];
  const int64_t depth = indices->shape[indices->rank - 1];
  const int64_t count = product(indices->shape, 0, indices->rank - 1);
  const int64_t width = product(result->shape, depth, result->rank);

  memset(backward ? updates : y, 0, sizeof(double) * (backward ? call->inputs[1].size : result->size));
  for (int64_t k = 0; k < count; ++k) {
    int64_t offset = 0;
    for (int64_t axis = 0; axis < depth; ++axis) {
      const int64_t index = ((const int64_t*)indices->data)[k * depth + axis];
      if (index < 0 || index >= result->shape[axis])
        return gradcheck_reject(call, "an index is out of range");
      offset = offset * result->shape[axis] + index;
    }
    double* row = y + offset * width;
    double* slice = updates + k * width;
    for (int64_t j = 0; j < width; ++j) (backward ? slice : row)[j] += (backward ? row : slice)[j];
  }
  return GRADCHECK_OK;
}

static int scatter(gradcheck_call* call) {
  return scatter_rows(call, call->inputs[1].data, call->outputs[0].data, 0);
}
static int scatter_backward(gradcheck_call* call) {
  return scatter_rows(call, call->grads[1].data, call->dys[0].data, 1);
}

static const gradcheck_kernel kernels[] = {
    {"gather", gather, gather_backward, GRADCHECK_FLOAT64 | GRADCHECK_INT64, GRADCHECK_INDEX_REJECT, NULL},
    {"scatter_nd", scatter, scatter_backward, GRADCHECK_FLOAT64 | GRADCHECK_INT64, GRADCHECK_INDEX_REJECT,
     NULL},
};

GRADCHECK_PLUGIN(kernels)
