/* The other libraries. Each is a module, since ggml and its fork have the same symbols. */
#ifndef BENCH_PEERS_H
#define BENCH_PEERS_H

#include "contender.h"

/* Each stays zeroed if the build lacks that peer, or if it does not suit the backend. */
extern contender_kind ggml_kind;
extern contender_kind ik_kind;
extern contender_kind onnxruntime_kind;
extern contender_kind openblas_kind;

/* Opens those that suit the benchmark's backend, and prints a line for each. */
void open_peers(void);

/* Whether the benchmark's backend is AVX2 without VNNI. */
bool is_avx2_alone(void);

#endif
