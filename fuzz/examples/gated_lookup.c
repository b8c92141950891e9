/* A kernel with traits: gated_lookup(table[n], gate[n], ids[m]) -> [m] is table[ids] * tanh(gate[ids]). It
 * saves the tanh for backward, adds into its gradients, needs aligned buffers, and aborts on a bad index. It
 * is right as it stands; -DFAULT=overwrites, for example, plants a fault. */
#include <gradcheck_plugin.h>
#include <math.h>
#include <stdlib.h>

enum fault {
  none,
  overwrites,
  uses_up_state,
  shares_state,
  saves_too_little,
  assumes_no_alias,
  forgets_a_tangent
};

#ifndef FAULT
#define FAULT none
#endif

enum { TABLE, GATE, IDS };
enum { ALIGNMENT = 64, MOST_IDS = 64 };

static int planted(enum fault fault) { return fault == FAULT; }
static double shared_gates[MOST_IDS];

static int describe(gradcheck_call* call) {
  call->outputs[0].shape[0] = call->inputs[IDS].size;
  return call->inputs[IDS].size <= MOST_IDS ? GRADCHECK_OK : gradcheck_unsupported(call, "too many ids");
}

static int forward(gradcheck_call* call) {
  const gradcheck_tensor* in = call->inputs;
  const double *table = in[TABLE].data, *gate = in[GATE].data;
  const int64_t* ids = in[IDS].data;
  const int64_t count = in[IDS].size;
  double* y = call->outputs[0].data;
  double* gates = gradcheck_save(call, 0, sizeof(double) * (count - planted(saves_too_little)));
  if (((uintptr_t)table | (uintptr_t)gate | (uintptr_t)y | (uintptr_t)gates) % ALIGNMENT != 0)
    return gradcheck_reject(call, "a buffer is not aligned");
  for (int64_t k = 0; k < count; ++k) {
    if (ids[k] < 0 || ids[k] >= in[TABLE].size) abort();
    shared_gates[k] = gates[k] = tanh(gate[ids[k]]);
    y[k] = table[ids[k]] * gates[k];
  }
  return GRADCHECK_OK;
}

static int backward(gradcheck_call* call) {
  const gradcheck_tensor* in = call->inputs;
  const double *table = in[TABLE].data, *dy = call->dys[0].data;
  const int64_t* ids = in[IDS].data;
  double* gates = planted(shares_state) ? shared_gates : gradcheck_saved(call, 0);
  double *dtable = call->grads[TABLE].data, *dgate = call->grads[GATE].data;
  if (planted(overwrites) && dgate) memset(dgate, 0, sizeof(double) * in[GATE].size);
  if (planted(assumes_no_alias) && in[TABLE].data == in[GATE].data) dgate = NULL;
  for (int64_t k = 0; k < in[IDS].size; ++k) {
    if (dtable) dtable[ids[k]] += dy[k] * gates[k];
    if (dgate) dgate[ids[k]] += dy[k] * table[ids[k]] * (1 - gates[k] * gates[k]);
    if (planted(uses_up_state)) gates[k] *= dy[k];
  }
  return GRADCHECK_OK;
}

static int jvp(gradcheck_call* call) {
  const double *table = call->inputs[TABLE].data, *gates = gradcheck_saved(call, 0);
  const double *dtable = call->grads[TABLE].data, *dgate = call->grads[GATE].data;
  const int64_t* ids = call->inputs[IDS].data;
  double* dy = call->dys[0].data;
  for (int64_t k = 0; k < call->inputs[IDS].size; ++k) {
    dy[k] = dtable[ids[k]] * gates[k];
    if (!planted(forgets_a_tangent)) dy[k] += table[ids[k]] * (1 - gates[k] * gates[k]) * dgate[ids[k]];
  }
  return GRADCHECK_OK;
}

static const gradcheck_kernel kernels[] = {{"gated_lookup", forward, backward,
                                            GRADCHECK_FLOAT64 | GRADCHECK_INT64, GRADCHECK_INDEX_REJECT,
                                            describe}};
GRADCHECK_PLUGIN(kernels)

static const gradcheck_traits traits[] = {{"gated_lookup",
                                           GRADCHECK_SAVES_STATE | GRADCHECK_ADDS_GRADIENTS |
                                               GRADCHECK_ABORTS_TO_REJECT | GRADCHECK_WAY_TWICE |
                                               GRADCHECK_WAY_INTERLEAVED | GRADCHECK_WAY_ALIAS,
                                           ALIGNMENT, NULL, jvp}};
GRADCHECK_TRAITS(traits)
