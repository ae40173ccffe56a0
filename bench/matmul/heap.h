#ifndef BENCH_HEAP_H
#define BENCH_HEAP_H

/*
 * With glibc, makes malloc serve every contender from one heap of huge pages that never shrinks.
 * With small pages, the first to load gets the system's most scattered ones, and reads them a fifth
 * slower than the rest. And faulting in new pages for each would take longer than timing it.
 */
void prepare_heap(void);

#endif
