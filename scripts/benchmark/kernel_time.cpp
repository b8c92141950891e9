// Prints the seconds of one bare forward and one bare backward pass of the op library, for the spec on
// standard input. The argument is the number of threads.

#include "checkers/case/case_reader.h"
#include "checkers/case/reference.h"
#include "checkers/interrupt.h"
#include "ops/parallel.h"
#include "ops/tape.h"
#include "tool/process_setup.h"

namespace {

using namespace gradcheck;

template <class Work>
double fastest(const Work& work) {
  double best = 1e9;
  const Clock::time_point end = from_now(Seconds(0.2));
  for (int runs = 0; runs < 3 || Clock::now() < end; ++runs) {
    const Clock::time_point began = Clock::now();
    work();
    best = std::min(best, Seconds(Clock::now() - began).count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) try {
  set_up_process();
  set_thread_count(argc > 1 ? std::stoi(argv[1]) : 1);
  const Case workload = read_case(load_specs({"-"}).specs.at(0), {});
  Tensors inputs = workload.inputs;
  Tensors wanted;
  for (const int i : workload.wrt) wanted.push_back(inputs[i] = track(inputs[i]));
  const Tensors outputs = run_reference(workload, inputs);
  const Tensor dy = outputs[0].copy();  // A constant one takes a shortcut through matmul.
  const double forward = fastest([&] { run_reference(workload, workload.inputs); });
  fmt::print("{} {}\n", forward, fastest([&] { backward(outputs, {dy}, wanted); }));
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
