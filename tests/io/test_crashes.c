/*
 * A run is killed, or its call fails, at each of its steps in turn. Whatever the step, the output
 * is whole or absent, and the same command finishes the job.
 */
#include "support/models.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static long steps_left = -1; /* the fault comes when this reaches 0 */
static bool kills;           /* otherwise the call fails */
static bool can_exchange;
static char trace[4096]; /* r for a rename, and f for a flush of the current folder */

static bool fails(void)
{
    if (steps_left < 0 || steps_left-- > 0)
        return false;
    if (kills)
        raise(SIGKILL);
    errno = EIO;
    return true;
}

/* This runs once, just before the next rename that involves "out". */
static const char *intrusion;

static void intrude(const char *from, const char *to)
{
    if (intrusion &&
        (strcmp(strrchr(from, '/'), "/out") == 0 || strcmp(strrchr(to, '/'), "/out") == 0)) {
        shell(intrusion);
        intrusion = NULL;
    }
}

static int traced(const char *event, long result)
{
    if (result == 0)
        snprintf(trace + strlen(trace), sizeof trace - strlen(trace), "%s", event);
    return (int)result;
}

/* These take the place of the C library's. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int rename(const char *from, const char *to)
{
    intrude(from, to);
    return fails() ? -1 : traced("r", renameat(AT_FDCWD, from, AT_FDCWD, to));
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags)
{
    intrude(from, to);
    errno = EINVAL;
    return !can_exchange || fails()
               ? -1
               : traced("r", syscall(SYS_renameat2, from_folder, from, to_folder, to, flags));
}

int mkdir(const char *path, mode_t mode)
{
    return fails() ? -1 : mkdirat(AT_FDCWD, path, mode);
}

int rmdir(const char *path)
{
    return kills && fails() ? -1 : unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

int remove(const char *path)
{
    return rmdir(path) == 0 ? 0 : unlinkat(AT_FDCWD, path, 0);
}

/* A test need not wait for the disk. */
int fsync(int file)
{
    struct stat info;
    struct stat here;

    if (fails() || fstat(file, &info) != 0 || stat(".", &here) != 0)
        return -1;
    return traced(info.st_ino == here.st_ino ? "f" : "", 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static fp4_status run(const char *in, fp4_model_options options)
{
    return quantize(in, "out", FP4_NVFP4, 0, &options);
}

/* Returns false if the run ended before that step. */
static bool run_with_fault(const char *in, fp4_model_options options, long step)
{
    int how;

    if (fork() == 0) {
        steps_left = step;
        run(in, options);
        _exit(steps_left < 0);
    }
    wait(&how);
    return how != 0;
}

static void survive_faults_while_replacing(const char *in)
{
    const fp4_model_options force = {.overwrite = true};
    long step = 0;

    assert_shell("rm -rf old new");
    assert_io_ok(quantize(in, "old", FP4_MXFP4, 0, NULL));
    assert_io_ok(quantize(in, "new", FP4_NVFP4, 0, NULL));
    for (bool was_hit = true; was_hit; step++) {
        assert_shell("rm -rf out && cp -r old out");
        was_hit = run_with_fault(in, force, step);

        /* Any next run puts back an old output that was moved aside, even one that then stops. */
        assert_refused(run(in, (fp4_model_options){0}), FP4_ERROR_OUTPUT_EXISTS, "already exists");
        assert_shell("diff -r old out >/dev/null || diff -r new out");
        assert_io_ok(run(in, force));
        assert_shell("diff -r new out && test ! -e out.fp4-partial");
    }
    assert_true(step > 4);
}

TEST(replacing_survives_a_fault_at_every_step)
{
    write_sharded_model();
    for (int variant = 0; variant < 4; variant++) {
        kills = variant & 1;
        can_exchange = variant & 2;
        survive_faults_while_replacing("in");
    }
    survive_faults_while_replacing("in/" SHARD_1);
}

static void survive_faults_in_the_last_part(const char *in, bool replaces)
{
    const fp4_model_options first = {.overwrite = replaces, .part = 0, .parts = 2};
    const fp4_model_options last = {.overwrite = replaces, .part = 1, .parts = 2};
    long step = 0;

    assert_shell("rm -rf old new");
    assert_io_ok(quantize(in, "old", FP4_MXFP4, 0, NULL));
    assert_io_ok(quantize(in, "new", FP4_NVFP4, 0, NULL));
    for (bool was_hit = true; was_hit; step++) {
        assert_shell("rm -rf out out.fp4-parts; ! %s || cp -r old out", replaces ? ":" : "false");
        assert_io_ok(run(in, first));
        was_hit = run_with_fault(in, last, step);
        if (shell("diff -r new out >/dev/null 2>&1") == 0)
            continue;
        assert_shell("test ! -e out || diff -r old out");
        assert_io_ok(run(in, last));
        assert_shell("diff -r new out && test ! -e out.fp4-parts");
    }
    assert_true(step > 10);
}

TEST(a_part_survives_a_fault_at_every_step)
{
    write_sharded_model();
    for (int variant = 0; variant < 4; variant++) {
        kills = variant & 1;
        survive_faults_in_the_last_part("in", variant & 2);
    }
    survive_faults_in_the_last_part("in/" SHARD_1, false);
}

TEST(the_folder_is_flushed_after_the_rename)
{
    write_sharded_model();
    trace[0] = '\0';
    assert_io_ok(run("in", (fp4_model_options){0}));
    assert_string_equal(trace, "rf");
}

TEST(what_is_written_after_the_last_check_is_kept)
{
    const fp4_model_options force = {.overwrite = true, .observer.note = keep_note};

    write_sharded_model();
    for (int variant = 0; variant < 4; variant++) {
        const bool is_folder = variant & 1;
        const char *in = is_folder ? "in" : "in/" SHARD_1;

        can_exchange = variant & 2;
        assert_io_ok(run(in, force));
        intrusion = is_folder ? "echo precious > out/results" : "echo precious >> out";
        notes[0] = '\0';
        assert_io_ok(run(in, force));
        assert_matches(notes, "the old out changed*kept as */out.fp4-kept-");
        assert_shell("grep -rq precious out.fp4-kept-* && ! grep -rq precious out && rm -r out*");
    }
}

TEST(what_is_written_after_the_last_check_survives_a_kill)
{
    const fp4_model_options force = {.overwrite = true};
    bool was_hit = true;

    write_sharded_model();
    kills = can_exchange = true;
    for (long step = 0; was_hit; step++) {
        assert_shell("rm -rf out* written");
        assert_io_ok(run("in", force));
        intrusion = "touch out/results written";
        was_hit = run_with_fault("in", force, step);
        intrusion = NULL;
        run("in", force);
        assert_shell("test ! -e written || test -e out*/results");
    }
}

TEST(what_was_half_deleted_never_comes_back)
{
    const fp4_model_options first = {.overwrite = true, .part = 0, .parts = 2};
    const fp4_model_options last = {.overwrite = true, .part = 1, .parts = 2};
    bool was_hit = true;

    write_sharded_model();
    assert_io_ok(quantize("in", "old", FP4_MXFP4, 0, NULL));
    assert_io_ok(quantize("in", "new", FP4_NVFP4, 0, NULL));
    kills = true;
    for (long step = 0; was_hit; step++) {
        assert_shell("rm -rf out* && cp -r old out");
        assert_io_ok(run("in", first));
        was_hit = run_with_fault("in", last, step);
        assert_shell("rm -rf out");
        run("in", (fp4_model_options){.part = 1, .parts = 2});
        if (shell("test -e out") != 0)
            assert_io_ok(run("in", (fp4_model_options){.part = 0, .parts = 2}));
        assert_shell("diff -r old out >/dev/null || diff -r new out");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(replacing_survives_a_fault_at_every_step),
        scratch_test(a_part_survives_a_fault_at_every_step),
        scratch_test(the_folder_is_flushed_after_the_rename),
        scratch_test(what_is_written_after_the_last_check_is_kept),
        scratch_test(what_is_written_after_the_last_check_survives_a_kill),
        scratch_test(what_was_half_deleted_never_comes_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
