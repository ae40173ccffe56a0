#ifndef BENCH_AFFINITY_H
#define BENCH_AFFINITY_H

/*
 * Pins each of OpenMP's first `threads` to a CPU of its own; with one, lets it run anywhere again.
 * Linux may otherwise leave two on one CPU, where each spins away the other's time slice. Elsewhere
 * this does nothing.
 */
void place_threads(int threads);

#endif
