/* What the library leaves to its host: threads, signals and showing progress. */
#include "cli.h"

#include "openblas.h"
#include "resources.h"

#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BAR_WIDTH      30
#define REDRAW_SECONDS 0.1

/* glibc reserves 64 MiB for the heap of each thread. As much again is left for the model. */
#define THREAD_BYTES (128 * MIB)

static volatile sig_atomic_t caught_signal;

static struct {
    bool is_wanted;
    bool is_shown;
    double start;
    double last_drawn;
} bar;

static void run_on_all_threads(void *pool, fp4_task *task, void *job, size_t count)
{
    (void)pool;
#pragma omp parallel for schedule(dynamic)
    for (size_t index = 0; index < count; index++)
        task(job, index);
}

static void draw_bar(double fraction, double elapsed)
{
    const int filled = (int)(fraction * BAR_WIDTH);
    const long left = (long)(elapsed * (1 - fraction) / fraction + 0.5);
    char cells[BAR_WIDTH + 1] = "";

    memset(cells, '-', BAR_WIDTH);
    memset(cells, '#', (size_t)filled);
    fprintf(stderr, "\r[%s] %3d%%  %ld:%02ld left\033[K", cells, (int)(fraction * 100), left / 60,
            left % 60);
    bar.is_shown = true;
}

static void erase_bar(void)
{
    if (bar.is_shown)
        fputs("\r\033[K", stderr);
    bar.is_shown = false;
}

static bool show_progress(void *context, double fraction)
{
    const double now = omp_get_wtime();

    (void)context;
    if (bar.is_wanted && fraction > 0 && now - bar.last_drawn >= REDRAW_SECONDS) {
        draw_bar(fraction, now - bar.start);
        bar.last_drawn = now;
    }
    return !caught_signal;
}

void show_note(void *context, const char *note)
{
    (void)context;
    erase_bar();
    complain("note: %s", note);
}

static void remember_signal(int number)
{
    caught_signal = number;
}

static void report_lost_input(int number)
{
    static const char message[] =
        "\nfp4: an input file shrank, or its disk failed, while it was being read\n";

    (void)number;
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

/* The first signal lets the library remove its unfinished output. A second one kills at once. */
static void catch_signals(void)
{
    static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = remember_signal,
                                     .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};

    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        struct sigaction before;
        if (sigaction(stopping[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN) /* nohup */
            sigaction(stopping[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file size fails as a full disk does */
}

static void do_nothing(void *job, size_t index)
{
    (void)job;
    (void)index;
}

fp4_parallel_for start_threads(const request *r)
{
    const int wanted = r->threads > 0 ? r->threads : omp_get_max_threads();
    const int threads = count_possible_threads(wanted, THREAD_BYTES);

    signal(SIGBUS, report_lost_input);
    if (threads < wanted && !r->quiet)
        complain("note: fp4 uses %d of %d threads, as the limits on this process allow no more%s",
                 threads, wanted, memory_limits());
    omp_set_num_threads(threads);
    run_on_all_threads(NULL, do_nothing, NULL, 1); /* This starts them while there is room. */
    return (fp4_parallel_for){.run = run_on_all_threads};
}

fp4_gptq_function *start_gptq(void)
{
#ifdef WITH_GPTQ
    return start_openblas();
#else
    complain("this fp4 was built without OpenBLAS, which GPTQ needs; --imatrix with the same file "
             "does without");
    exit(EXIT_FAILURE);
#endif
}

fp4_model_options start_work(const request *r)
{
    fp4_model_options options = r->options;

    catch_signals();
    bar.is_wanted = !r->quiet && isatty(STDERR_FILENO);
    bar.start = omp_get_wtime();
    options.parallel_for = start_threads(r);
    options.observer.progress = show_progress;
    options.observer.note = show_note;
    return options;
}

int end_work(fp4_status status, const fp4_io_error *error)
{
    erase_bar();
    if (status == FP4_OK)
        return EXIT_SUCCESS;
    complain("%s%s", error->message, status == FP4_ERROR_OUT_OF_MEMORY ? memory_limits() : "");
    if (caught_signal)
        raise(caught_signal);
    return EXIT_FAILURE;
}
