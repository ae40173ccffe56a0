/* An output appears whole or not at all, and nothing else is lost or leaked on the way. */
#include "support/models.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const fp4_model_options force = {.overwrite = true};

static fp4_status run_part(size_t part, size_t parts, fp4_scale_rule rule)
{
    return quantize("in", "out", FP4_NVFP4, 0,
                    &(fp4_model_options){.part = part, .parts = parts, .scale_rule = rule});
}

TEST(parts_give_the_bytes_of_one_run)
{
    write_sharded_model();
    assert_io_ok(quantize("in", "whole", FP4_NVFP4, 0, NULL));
    assert_json_file("whole/model.safetensors.index.json", "weight_map/attn.k_proj.weight_scale",
                     "'" SHARD_2 "'");
    assert_json_file("whole/model.safetensors.index.json", "metadata/total_size", "9556");

    const safetensors first = read_safetensors("whole/" SHARD_1);
    assert_same_float(number_in(first, "attn.q_proj.weight_global_scale"), 128);
    assert_true(number_in(first, "attn.o_proj.weight_global_scale") > 1000);
    free_safetensors(first);

    for (size_t parts = 2; parts <= 4; parts++) {
        for (size_t part = parts; part-- > 0;) {
            assert_shell("test ! -e out");
            assert_io_ok(run_part(part, parts, 0));
        }
        assert_shell("diff -r whole out && rm -r out");
        assert_listing(".", "in whole");
    }
}

TEST(parts_of_different_runs_do_not_mix)
{
    write_sharded_model();
    assert_io_ok(run_part(0, 2, 0));
    assert_io_ok(run_part(0, 2, 0));
    assert_refused(run_part(1, 2, FP4_SCALE_FOUR_OVER_SIX), FP4_ERROR_BAD_REQUEST,
                   "out.fp4-parts was begun with");
    assert_refused(quantize("in", "out", FP4_MXFP4, 0, &(fp4_model_options){.part = 1, .parts = 2}),
                   FP4_ERROR_BAD_REQUEST, "out.fp4-parts was begun with");
    assert_refused(run_part(1, 3, 0), FP4_ERROR_BAD_REQUEST, "out.fp4-parts was begun with");
    assert_refused(run_part(2, 2, 0), FP4_ERROR_BAD_REQUEST, "less than parts");
    assert_shell("test ! -e out && mv in/config.json .");
    assert_refused(run_part(1, 2, 0), FP4_ERROR_BAD_REQUEST, "out.fp4-parts was begun with");
    assert_shell("mv config.json in");
    assert_io_ok(run_part(1, 2, 0));
    assert_io_ok(try_open("out"));
}

TEST(parts_of_a_fine_tune_do_not_mix_in)
{
    static const float zeros[64 * 64];
    array arrays[] = {
        {"a.weight", "F32", {64, 64}, NULL}, {"b.weight", "F32", {256, 64}, NULL}, {0}};

    write_safetensors("in", arrays);
    assert_io_ok(run_part(0, 2, 0));
    arrays[0].data = zeros;
    write_safetensors("in", arrays);
    assert_refused(run_part(1, 2, 0), FP4_ERROR_BAD_REQUEST, "out.fp4-parts was begun with");
}

TEST(parts_of_an_input_that_has_changed_do_not_mix)
{
    write_sharded_model();
    assert_io_ok(run_part(1, 2, 0));
    assert_shell("printf x | dd of=in/" SHARD_2 " bs=1 seek=9000 conv=notrunc 2>/dev/null");
    assert_refused(run_part(0, 2, 0), FP4_ERROR_BAD_REQUEST,
                   "part 2 was made from another version of in/" SHARD_2);
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0,
                          &(fp4_model_options){.overwrite = true, .part = 1, .parts = 2}));
    assert_io_ok(quantize("in", "whole", FP4_NVFP4, 0, NULL));
    assert_shell("diff -r whole out && rm -r out && cp -r in copy");

    /* Machines may each have a copy of their own. */
    assert_io_ok(run_part(1, 2, 0));
    assert_io_ok(quantize("copy", "out", FP4_NVFP4, 0, &(fp4_model_options){.parts = 2}));
    assert_shell("diff -r whole out");
}

TEST(the_outputs_name_must_not_mislead)
{
    write_sharded_model();
    assert_refused(quantize("in", "out.gguf", FP4_NVFP4, 0, NULL), FP4_ERROR_BAD_REQUEST,
                   "is a folder*convert_hf_to_gguf");
    assert_refused(quantize("in/" SHARD_1, "new/", FP4_NVFP4, 0, NULL), FP4_ERROR_BAD_REQUEST,
                   "is a safetensors file");
    assert_refused(quantize("in", "no/out", FP4_NVFP4, 0, NULL), FP4_ERROR_SYSTEM,
                   "the folder no does not exist");
    assert_listing(".", "in");
}

TEST(nothing_is_replaced_unasked)
{
    write_sharded_model();
    assert_shell("mkdir out");
    assert_io_ok(quantize("in", "out/", FP4_NVFP4, FP4_LAYOUT_MODELOPT, NULL));
    assert_shell("cp -r out old");
    assert_refused(quantize("in", "out", FP4_MXFP4, 0, NULL), FP4_ERROR_OUTPUT_EXISTS,
                   "out already exists");

    assert_shell("diff -r old out");
    assert_io_ok(quantize("in", "out", FP4_MXFP4, 0, &force));
    assert_listing("out", OUTPUT_LISTING);
    assert_listing(".", "in old out");

    assert_io_ok(quantize("in/" SHARD_1, "file", FP4_NVFP4, 0, NULL));
    assert_refused(quantize("in/" SHARD_1, "file", FP4_MXFP4, 0, NULL), FP4_ERROR_OUTPUT_EXISTS,
                   "file already exists");
    assert_refused(quantize("in", "file", FP4_MXFP4, 0, &force), FP4_ERROR_BAD_REQUEST,
                   "not a folder");
    assert_io_ok(quantize("in/" SHARD_1, "file", FP4_MXFP4, 0, &force));
    assert_io_ok(try_open("file"));
}

TEST(only_what_we_wrote_is_replaced)
{
    static const char *const changes[][2] = {
        {"touch out/tokenizer.py", "tokenizer.py, which is not known"},
        {"mkdir out/results", "results, which is not known"},
        {"echo WORDS | head -c 5 > out/tokenizer.json", "tokenizer.json, which has changed"},
        {"ln -sf /dev/null out/config.json", "config.json, which has changed"},
        {"rm -r out && cp -r in out", "config.json, which is not known"},
    };

    write_sharded_model();
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, NULL));
        assert_shell("%s && cp -r out old", changes[i][0]);
        assert_refused(quantize("in", "out", FP4_MXFP4, 0, &force), FP4_ERROR_BAD_REQUEST,
                       changes[i][1]);
        assert_shell("diff -r old out && rm -r old out");
    }

    write_gguf("in.gguf", (array[]){{"blk.0.ffn_up.weight", "F32", {8, 64}, NULL}, {0}});
    for (size_t i = 0; i < 2; i++) {
        const char *in = i ? "in.gguf" : "in/" SHARD_1;

        assert_shell("cp %s out", in);
        assert_refused(quantize(in, "out", FP4_MXFP4, 0, &force), FP4_ERROR_BAD_REQUEST,
                       "out already exists and is not known");
        assert_shell("cmp %s out && rm out", in);
        assert_io_ok(quantize(in, "out", FP4_NVFP4, 0, NULL));
        assert_io_ok(quantize(in, "out", FP4_MXFP4, 0, &force));
        assert_shell("printf tuned | dd of=out bs=1 seek=500 conv=notrunc 2>/dev/null");
        assert_refused(quantize(in, "out", FP4_MXFP4, 0, &force), FP4_ERROR_BAD_REQUEST,
                       "has changed");
    }
}

TEST(the_input_is_never_replaced)
{
    static const char *const pairs[][2] = {{"in", "in"},
                                           {"in", "./in/"},
                                           {"in", "link"},
                                           {"link", "in"},
                                           {"in", "."},
                                           {"links", "in"},
                                           {"in/" SHARD_1, "link/" SHARD_1}};

    write_sharded_model();
    assert_shell("cp -r in copy && ln -s in link && mkdir links && ln -s \"$PWD\"/in/* links");
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_refused(quantize(pairs[i][0], pairs[i][1], FP4_NVFP4, 0, &force),
                       FP4_ERROR_BAD_REQUEST, "is the input");
    assert_shell("diff -r in copy");

    assert_io_ok(quantize("in", "in/inside", FP4_NVFP4, 0, NULL));
    assert_io_ok(quantize("in", "in/inside", FP4_NVFP4, 0, &force));
    assert_listing("in/inside", OUTPUT_LISTING);

    assert_shell("ln -sf inside/tokenizer.json in");
    assert_refused(quantize("in", "in/inside", FP4_NVFP4, 0, &force), FP4_ERROR_BAD_REQUEST,
                   "tokenizer.json is a link into in/inside");
}

TEST(a_full_disk_leaves_the_old_output)
{
    struct rlimit before;

    write_sharded_model();
    assert_io_ok(quantize("in", "out", FP4_MXFP4, 0, NULL));
    assert_shell("cp -r out old");

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, before.rlim_max});
    const fp4_status status = quantize("in", "out", FP4_NVFP4, 0, &force);
    setrlimit(RLIMIT_FSIZE, &before);

    assert_refused(status, FP4_ERROR_SYSTEM, "cannot write*" SHARD_2 ": File too large");
    assert_shell("diff -r old out");
    assert_listing(".", "in old out");
}

static bool die_halfway(void *context, double fraction)
{
    (void)context;
    if (fraction > 0.5)
        raise(SIGKILL);
    return true;
}

TEST(a_kill_leaves_the_old_output_and_the_next_run_tidies_up)
{
    int how;

    write_sharded_model();
    assert_io_ok(quantize("in", "out", FP4_MXFP4, 0, NULL));
    assert_shell("cp -r out old");
    if (fork() == 0)
        _exit((int)quantize(
            "in", "out", FP4_NVFP4, FP4_LAYOUT_MODELOPT,
            &(fp4_model_options){.overwrite = true, .observer.progress = die_halfway}));
    wait(&how);
    assert_true(WIFSIGNALED(how));
    assert_shell("diff -r old out && test -e out.fp4-partial");

    assert_io_ok(quantize("in", "out", FP4_MXFP4, 0, &force));
    assert_shell("diff -r old out");
    assert_listing(".", "in old out");
}

static bool race_then_cancel(void *context, double fraction)
{
    (void)context;
    (void)fraction;
    assert_refused(quantize("in", "out", FP4_MXFP4, 0, NULL), FP4_ERROR_BAD_REQUEST,
                   "another process is writing out");
    io_error.message[0] = '\0';
    return false;
}

TEST(a_second_writer_is_turned_away_and_cancelling_leaves_nothing)
{
    write_sharded_model();
    assert_refused(quantize("in", "out", FP4_NVFP4, 0,
                            &(fp4_model_options){.observer.progress = race_then_cancel}),
                   FP4_ERROR_CANCELLED, "cancelled");
    assert_listing(".", "in");
}

static bool run_command(void *command, double fraction)
{
    (void)fraction;
    return shell(command) == 0;
}

static fp4_status quantize_during(char *command)
{
    return quantize(
        "in", "out", FP4_MXFP4, 0,
        &(fp4_model_options){.overwrite = true,
                             .observer = {.progress = run_command, .context = command}});
}

TEST(a_file_that_appears_meanwhile_is_not_deleted)
{
    write_sharded_model();
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, NULL));
    assert_refused(quantize_during((char[]){"touch out/results"}), FP4_ERROR_BAD_REQUEST,
                   "would delete*results");
    assert_shell("test -e out/results");
}

TEST(an_output_that_lost_a_file_is_not_published)
{
    write_sharded_model();
    assert_refused(quantize_during((char[]){"rm -f out.fp4-partial/*/*/tokenizer.json"}),
                   FP4_ERROR_SYSTEM, "something else has changed the files");
    assert_listing(".", "in");
}

TEST(parts_with_other_side_files_do_not_mix)
{
    static const char *const changes[][2] = {
        {"echo more >> in/tokenizer.json", "in/tokenizer.json;"},
        {"touch in/vocab.txt", "in/vocab.txt;"},
        {"rm in/vocab.txt", "in;"},
        {"echo >> in/" INDEX, "in/" INDEX},
    };

    write_sharded_model();
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        assert_io_ok(run_part(0, 2, 0));
        assert_shell("%s", changes[i][0]);
        assert_refused(run_part(1, 2, 0), FP4_ERROR_BAD_REQUEST,
                       text_of("part 1 was made from another version of %s", changes[i][1]));
        assert_io_ok(quantize("in", "out", FP4_NVFP4, 0,
                              &(fp4_model_options){.overwrite = true, .parts = 2}));
        assert_shell("cmp in/tokenizer.json out/tokenizer.json && rm -r out");
    }
}

static fp4_status run_informed_part(size_t part, const char *imatrix)
{
    return quantize(
        "in", "out", FP4_NVFP4, 0,
        &(fp4_model_options){
            FP4_SCALE_SEARCH, {.imatrix = imatrix}, .overwrite = true, .part = part, .parts = 3});
}

TEST(parts_with_other_statistics_do_not_mix)
{
    static float hessian[32 * 32];
    const array arrays[] = {{"attn.k_proj.weight.hessian", "F32", {32, 32}, hessian}, {0}};

    write_sharded_model();
    for (size_t i = 0; i < COUNT_OF(hessian); i += 33)
        hessian[i] = 1;
    write_safetensors("first", arrays);
    write_safetensors("copy", arrays);
    hessian[264] = 100; /* The recipe does not sample this value of the diagonal. */
    write_safetensors("other", arrays);

    assert_io_ok(run_informed_part(0, "first"));
    assert_io_ok(run_informed_part(1, "other"));
    assert_refused(run_informed_part(2, "first"), FP4_ERROR_BAD_REQUEST,
                   "part 2 was made from another version of first");
    assert_io_ok(run_informed_part(1, "copy"));
    assert_io_ok(try_open("out"));
}

TEST(a_part_says_that_the_old_output_stays)
{
    const fp4_model_options part = {.overwrite = true, .parts = 2, .observer.note = keep_note};

    write_sharded_model();
    notes[0] = '\0';
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, &part));
    assert_string_equal(notes, "");
    assert_io_ok(run_part(1, 2, 0));
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, &part));
    assert_matches(notes, "out exists, and stays until all 2 parts have been run again");
}

TEST(the_working_folder_is_not_replaced)
{
    write_sharded_model();
    assert_shell("mkdir empty");
    assert_int_equal(chdir("empty"), 0);

    const fp4_status status = quantize("../in", ".", FP4_NVFP4, 0, NULL);
    assert_int_equal(chdir(".."), 0);
    assert_refused(status, FP4_ERROR_BAD_REQUEST, ". is the working folder");
    assert_listing(".", "empty in");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(parts_give_the_bytes_of_one_run),
        scratch_test(parts_of_different_runs_do_not_mix),
        scratch_test(parts_of_a_fine_tune_do_not_mix_in),
        scratch_test(the_outputs_name_must_not_mislead),
        scratch_test(parts_of_an_input_that_has_changed_do_not_mix),
        scratch_test(only_what_we_wrote_is_replaced),
        scratch_test(nothing_is_replaced_unasked),
        scratch_test(the_input_is_never_replaced),
        scratch_test(a_full_disk_leaves_the_old_output),
        scratch_test(a_kill_leaves_the_old_output_and_the_next_run_tidies_up),
        scratch_test(a_second_writer_is_turned_away_and_cancelling_leaves_nothing),
        scratch_test(a_file_that_appears_meanwhile_is_not_deleted),
        scratch_test(an_output_that_lost_a_file_is_not_published),
        scratch_test(parts_with_other_side_files_do_not_mix),
        scratch_test(parts_with_other_statistics_do_not_mix),
        scratch_test(a_part_says_that_the_old_output_stays),
        scratch_test(the_working_folder_is_not_replaced),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
