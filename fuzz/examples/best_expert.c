/* Top-1 routing: each token gives the logistic of its best score. It is right as it stands; -DFAULT plants
 * the fault. The scan starts from "none yet" (-1). In a row of NaN no comparison holds, so both passes use -1
 * as an index. A diverged run or a padded token gives such a row; NaN out is fine, touching other memory is
 * not. */
#include <gradcheck_plugin.h>
#include <math.h>

static double logistic(double x) { return 1 / (1 + exp(-x)); }

static int64_t best_of(const double* row, int64_t experts) {
#ifdef FAULT
  int64_t best = -1;
#else
  int64_t best = 0;
#endif
  double top = -INFINITY;
  for (int64_t e = 0; e < experts; ++e) {
    if (row[e] >= top) top = row[e], best = e;
  }
  return best;
}

static int describe(gradcheck_call* call) {
  call->output_count = 1;
  call->outputs[0].dtype = GRADCHECK_FLOAT64, call->outputs[0].rank = 1,
  call->outputs[0].shape[0] = call->inputs[0].shape[0];
  return GRADCHECK_OK;
}

static int run(gradcheck_call* call, int backward) {
  const double* scores = call->inputs[0].data;
  const int64_t tokens = call->inputs[0].shape[0], experts = call->inputs[0].shape[1];
  if (backward) memset(call->grads[0].data, 0, tokens * experts * sizeof(double));
  for (int64_t t = 0; t < tokens; ++t) {
    const int64_t at = t * experts + best_of(scores + t * experts, experts);
    const double gate = logistic(scores[at]);
    if (backward)
      ((double*)call->grads[0].data)[at] = ((double*)call->dys[0].data)[t] * gate * (1 - gate);
    else
      ((double*)call->outputs[0].data)[t] = gate;
  }
  return GRADCHECK_OK;
}
static int forward(gradcheck_call* call) { return run(call, 0); }
static int backward(gradcheck_call* call) { return run(call, 1); }

static const gradcheck_kernel kernels[] = {
    {"best_expert", forward, backward, GRADCHECK_FLOAT64, GRADCHECK_INDEX_REJECT, describe}};
GRADCHECK_PLUGIN(kernels)
